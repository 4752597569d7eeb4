-- Producer driver for lua-resty-kafka, in its synchronous mode. rig/producer.py describes the
-- interface. The library has no codecs and cannot send a null.
local options = {}
for name, value in os.getenv("DRIVER_OPTIONS"):gmatch("%-%-([^=]+)=([^\n]*)") do
    options[name] = value
end

local brokers = {}
for host, port in options.bootstrap:gmatch("([^,]+):(%d+)") do
    table.insert(brokers, { host = host, port = tonumber(port) })
end

local chosen_partition
local producer = require("nginx.kafka.producer"):new(brokers, {
    required_acks = tonumber(options.acks),
    max_retry = options.retries + 1,
    request_timeout = tonumber(options["request-timeout-ms"]),
    socket_timeout = tonumber(options["request-timeout-ms"]),
    -- It does not say where a record went.
    partitioner = function(key, partitions)
        chosen_partition = ngx.crc32_short(key) % partitions
        return chosen_partition
    end,
})
-- It has no setting for this, and the relay counts by client.id.
producer.client.client_id = options["client-id"]

local function or_blank(text, turn)
    return options.blanks == "true" and (turn == 1 or turn == 2) and "" or text
end

local function send(index)
    local label = options["client-id"] .. ":" .. index .. ":"
    local value = options.payload ~= "" and options.payload or label .. ("."):rep(options.size - #label)
    local key = options.keys == "0" and "" or "key-" .. index % options.keys
    local next_offset, problem =
        producer:send(options.topic, or_blank(key, index % 5), or_blank(value, index % 5 - 2))
    if next_offset then
        return ("ack %d %d %d\n"):format(index, chosen_partition, tonumber(next_offset) - 1)
    end
    return ("fail %d %s\n"):format(index, problem)
end

local index = 0
for count in io.lines() do
    -- nginx's clock stood still during the read, and timeouts are counted from it.
    ngx.update_time()
    for _ = 1, tonumber(count) do
        io.stdout:write(send(index))
        io.stdout:flush()
        index = index + 1
    end
end
