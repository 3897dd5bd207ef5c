# shellcheck shell=bash
# Runs in the guest, before the command: makes the rails and their Soft-RoCE devices.

# add_rail NUMBER NETWORK. Both ends are local addresses, so the kernel must accept them as sources.
add_rail() {
    local rail=$1 network=$2 end=0 side
    ip link add "rail${rail}a" mtu 9000 type veth peer name "rail${rail}b" mtu 9000
    for side in a b; do
        echo 1 >"/proc/sys/net/ipv4/conf/rail$rail$side/accept_local"
        echo 0 >"/proc/sys/net/ipv4/conf/rail$rail$side/rp_filter"
        ip addr add "$network.$((end + 1))/24" dev "rail$rail$side"
        ip link set "rail$rail$side" up
        ip -6 rule add pref 10 oif "rail$rail$side" lookup main
        rdma link add "rxe$((rail * 2 + end))" type rxe netdev "rail$rail$side"
        end=$((end + 1))
    done
}

# Before 8.1, QEMU can go on running code that another core has since rewritten, and the kernel then panics on a
# stale int3. The kernel rewrites itself as it starts, and when it first needs each secret of its network stack.
# So all of that is done on one core.
add_second_core() {
    local protocol address
    for protocol in tcp udp; do
        for address in 127.0.0.1 ::1; do
            (echo >"/dev/$protocol/$address/9") 2>/dev/null || true
        done
    done
    sleep 0.2 # A kernel thread does the rewriting.
    echo 1 >/sys/devices/system/cpu/cpu1/online
    taskset -p 3 $$ >/dev/null
}

# set_up_guest RAILS
set_up_guest() {
    stty -opost -F /dev/ttyS1
    ip link set lo up
    ip -6 rule add pref 100 lookup local
    ip -6 rule del pref 0
    echo 0 >/proc/sys/net/ipv4/conf/all/rp_filter
    add_rail 0 192.0.2
    if (($1 == 2)); then add_rail 1 198.51.100; fi
    chmod 666 /dev/infiniband/*
    ulimit -l unlimited
    # The sanitizers of older compilers can't place their shadow memory with more address randomisation.
    echo 28 >/proc/sys/vm/mmap_rnd_bits
    add_second_core
}
