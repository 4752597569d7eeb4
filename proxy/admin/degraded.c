#include "proxy/admin/degraded.h"

const struct degraded_words degraded_words[DEGRADED_COUNT] = {
    [DEGRADED_OBSERVE] = {"observe", "Some listener or topic has dedup = observe."},
    [DEGRADED_JOURNAL_OFF] = {"journal_off", "The journal is off, so a crash can repeat records."},
    [DEGRADED_JOURNAL_LOST] = {"journal_lost",
                               "The journal was damaged, or from before a reboot, so retries of "
                               "writes from before the start are not recognised."},
    [DEGRADED_BATCH_TOO_LARGE] = {"batch_too_large",
                                  "A batch did not fit into the journal; raise journal.size."},
    [DEGRADED_TOPIC_FORMAT] = {"topic_format",
                               "A topic's message format has no producer IDs; upgrade it to 2."},
    [DEGRADED_PRODUCER_ID_MISSING] = {"producer_id_missing",
                                      "The brokers gave out no producer ID, so records are written "
                                      "without one; check the controller."},
    [DEGRADED_WRITE_ABANDONED] =
        {"write_abandoned",
         "No broker confirmed a write within delivery.timeout, or before memory ran short."},
    [DEGRADED_UNACKED_EVICTED] =
        {"unacknowledged_forgotten",
         "Unacknowledged records were forgotten before their retries came; "
         "raise memory.limit."},
    [DEGRADED_ANSWERED_EVICTED] =
        {"answered_forgotten", "Answered records were forgotten within retry.window, so an answer "
                               "that was lost long ago can cost a duplicate."},
    [DEGRADED_IDS_EVICTED] = {"ids_forgotten", "The ID index is full; raise message.id.capacity."},
    [DEGRADED_ID_MISSING] = {"id_missing",
                             "A record had no message ID, and was written unchecked."},
    [DEGRADED_IDS_UNREAD] = {"ids_unread",
                             "A topic with message.id.scope = cluster is not read to its end, so "
                             "repeats can pass; the log says why."},
    [DEGRADED_FILTER_OFF] =
        {"filter_off",
         "The filter is refused for a topic, so its consumers get all records; the log says why."},
    [DEGRADED_IDS_BYPASSED] = {"ids_bypassed",
                               "A producer with its own producer ID is not adopted, so its records "
                               "are neither checked for message IDs nor stamped."},
    [DEGRADED_LINK_BROKEN] =
        {"link_broken", "A group's outputs come without its consumer, and are written plainly; "
                        "send both through one instance."},
    [DEGRADED_LINK_SHARED] = {"link_shared",
                              "Several members of a group share one source address."},
    [DEGRADED_LINK_BYPASSED] =
        {"link_bypassed",
         "A group's producer has acks=0, or its own producer ID and is not adopted."},
    [DEGRADED_TOO_MANY_LINKS] = {"too_many_links",
                                 "A thread has no room for another group's link."},
    [DEGRADED_OUTPUT_REFUSED] = {"output_refused",
                                 "A broker refused an output, so those up to the next commit were "
                                 "written plainly."},
    [DEGRADED_COMMIT_MISSING] = {"commit_missing",
                                 "Outputs were committed alone, since no commit came in time."},
    [DEGRADED_COMMIT_TIMER] =
        {"commit_on_timer", "An app with commit = transaction commits on a timer, so its outputs "
                            "are written plainly; use commit = trace or commit = delay."},
    [DEGRADED_ABORT_UNSAFE] =
        {"abort_unsafe", "Outputs were committed, since an abort might have lost them. Keep the "
                         "app on one instance; if it commits on a timer, use trace or delay."},
    [DEGRADED_LINK_FENCED] = {"link_fenced",
                              "Another instance has an app's consumer, so its outputs are written "
                              "plainly; send its consumer and producer through one instance."},
    [DEGRADED_LINK_CONTESTED] = {"link_contested",
                                 "Instances kept taking a link's transactional ID from each other; "
                                 "join them with [fleet], and restart the app."},
    [DEGRADED_LINK_SPLIT] = {"link_split",
                             "A member fetches by another route than it commits; send all its "
                             "connections through one instance, and restart the app."},
    [DEGRADED_FORMER_ID] =
        {"former_transactional_id",
         "The ACLs allow a link only the ID of an earlier release, which fences no "
         "other instance; allow Write on all of transactional.id.prefix."},
    [DEGRADED_FLEET_UNREACHABLE] =
        {"fleet_unreachable",
         "The fleet's group or topic does not answer, so clients are served without it, and a "
         "retry through another instance can be a duplicate."},
    [DEGRADED_PEER_UNREACHABLE] =
        {"peer_unreachable",
         "Another member cannot be reached, so its clients are turned away, or served here without "
         "its memory; check the network and advertised.host in [fleet]."},
    [DEGRADED_TAKEOVER_INCOMPLETE] = {"takeover_incomplete",
                                      "What a client's last home wrote could not be read, so its "
                                      "retries are written again; the log says why."},
    [DEGRADED_TAKEOVER_LATE] = {"takeover_late",
                                "A batch of a client's last home was stored in the middle of the "
                                "takeover, and may have a duplicate."},
    [DEGRADED_FLEET_SETTINGS] =
        {"fleet_settings_differ",
         "Another member has another secret, or other settings for listeners, topics or groups."},
    [DEGRADED_ISSUER_FAILING] = {"issuer_failing",
                                 "An OAuth token or a Kerberos ticket cannot be renewed, so writes "
                                 "wait once it has expired; the log says why."},
    [DEGRADED_USER_UNSERVED] =
        {"user_unserved", "The login of a [user] does not reach the cluster; the log says why."},
};
