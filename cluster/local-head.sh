#!/usr/bin/env bash
# A one-machine Ray cluster on loopback, for trying `scalegcl submit`. It runs until Ctrl-C.
# Arguments go to `ray start`. The token is $RAY_AUTH_TOKEN, or else ~/.ray/auth_token, which is made if missing.
set -euo pipefail
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0  # despite its name, this keeps a node on loopback everywhere
export RAY_worker_niceness=0  # by default any other busy process starves the workers
[ -n "${RAY_AUTH_TOKEN:-}" ] || ray get-auth-token --generate > /dev/null
exec ray start --head --block --disable-usage-stats --dashboard-host 127.0.0.1 --object-store-memory 200000000 "$@"
