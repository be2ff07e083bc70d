#!/bin/sh
# vllm-router (from PyPI) in front of replicas that serve the same model. It sends a conversation to where it is cached.
# Usage: vllm-router.sh URL... [-- more of the router's flags]
# Start the replicas with --shutdown-delay 5, so that this notices their SIGTERM before they refuse anything.
#
#   POLICY=cache_aware  the default: it remembers where it sent each chat, and needs no flags on the replicas
#   POLICY=kv_aware     it follows each replica's cache. Set MODEL to the served name, and start the replicas with
#     --kv-events-config '{"enable_kv_cache_events": true, "endpoint": "tcp://*:5557", "replay_endpoint": "tcp://*:5558"}'
#     Those ports give out the prompts' tokens and ask for no key: let only the router reach them.
#     A replica with other endpoints is given as URL,EVENTS,REPLAY. BLOCK_SIZE is the replicas' --block-size.
set -eu

policy=${POLICY:-cache_aware}
urls='' sources=''
while [ $# -gt 0 ] && [ "$1" != -- ]; do
  IFS=, read -r url events replay <<END
$1
END
  host=${url#*://}
  host=${host%:*}
  urls="$urls $url"
  sources="$sources --kv-event-source $url=${events:-tcp://$host:5557} --kv-event-replay-source $url=${replay:-tcp://$host:5558}"
  shift
done
[ $# -eq 0 ] || shift

set -f
# The temperature is in tokens. At 0, one idle replica would win every new conversation. The router does not read
# messages, so those follow their session's id.
# shellcheck disable=SC2086
if [ "$policy" = kv_aware ]; then
  set -- $sources --kv-event-model "${MODEL:?name the served model}" --kv-event-block-size "${BLOCK_SIZE:-64}" \
    --router-temperature "${BLOCK_SIZE:-64}" --kv-aware-session-affinity-ttl-secs 3600 "$@"
fi

# With the router's own intervals, it would take minutes to notice that a replica has gone or come back.
# shellcheck disable=SC2086
exec vllm-router --policy "$policy" --worker-urls $urls \
  --health-check-interval-secs 1 --health-failure-threshold 1 --health-success-threshold 1 \
  --cb-failure-threshold 1 --cb-success-threshold 1 --cb-timeout-duration-secs 2 \
  --worker-startup-check-interval 1 --worker-startup-timeout-secs 10800 --request-timeout-secs 86400 "$@"
