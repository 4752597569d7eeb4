/*
 * Asks the other members whether the fleet has gone on without this instance. An instance that
 * hears nothing from Kafka cannot tell by itself whether the cluster has stalled, which its clients
 * should wait out, or only its own way there has failed.
 */
#ifndef PROXY_FLEET_INQUIRY_H
#define PROXY_FLEET_INQUIRY_H

#include "proxy/net/handshake.h"
#include "proxy/net/stream.h"

enum inquiry_state {
	INQUIRY_NONE,
	INQUIRY_DIALING,
	INQUIRY_HANDSHAKE,
	INQUIRY_SENT,
};

struct inquiry {
	struct fleet *fleet;
	enum inquiry_state state;
	unsigned turn; /* among the members */
	struct address address;
	msec began_at;
	struct dial *dial;
	struct handshake handshake;
	struct stream stream;
};

/* The fleet's regular steps are frequent enough for it. */
void inquiry_step(struct inquiry *inquiry, msec now);
void inquiry_end(struct inquiry *inquiry);

#endif
