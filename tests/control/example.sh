#!/usr/bin/env bash
# example.sh PROGRAM shm|rdma: all four workers of the C example get the sum.
set -euo pipefail

if [[ $2 == shm ]]; then
    unset DTF_TEST_DEVICE_A DTF_TEST_DEVICE_B
    export DTF_TEST_ADDRESS_A=127.1.$(($$ / 256 % 256)).$(($$ % 256))
    export DTF_TEST_ADDRESS_B=$DTF_TEST_ADDRESS_A
elif [[ -z ${DTF_TEST_DEVICE_A:-} ]]; then
    echo "skipped: run it under scripts/with-rdma"
    exit 77
fi
output=$(PORT=$((19000 + $$ % 200 * 4)) "$(dirname "$0")/../../examples/run-four" "$1" | sort)
echo "$output"
[[ $output == "$(printf 'worker:%d has 0 10 20 ... 999990\n' 0 1 2 3)" ]]
