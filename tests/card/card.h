/* A shim in front of the real Soft-RoCE driver, which adds a real card's delays, limits and refusals. Link
 * it, or preload it and name a profile in DTF_TEST_CARD. With any profile, it ends the process if the
 * progress thread gives the device a command. */
#ifndef DTF_TESTS_CARD_CARD_H
#define DTF_TESTS_CARD_CARD_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define CARD_DEVICES 10
#define CARD_PKEY 0x8005

enum card_trait {
    /* A command takes 1 ms, and a device does one at a time. Registering, and unregistering, take 16 us and
     * 0.06 ns a byte. */
    CARD_SLOW = 1,
    CARD_PINS_QUEUES = 2, /* As much as mlx5 does. */
    CARD_FOREIGN_GIDS = 4,
    CARD_PARTITIONED = 8, /* Only CARD_PKEY, at index 2, carries packets. */
    CARD_STUCK_IBACM = 16,
    CARD_NO_AH = 32,
    CARD_SMALL_INLINE = 64,
    CARD_NO_SRQ = 128,

    CARD_CONNECTX = CARD_SLOW | CARD_PINS_QUEUES,
    CARD_TENANT = CARD_FOREIGN_GIDS | CARD_PARTITIONED | CARD_STUCK_IBACM,
    CARD_BASIC = CARD_NO_AH | CARD_SMALL_INLINE | CARD_NO_SRQ
};

__attribute__((visibility("default"))) extern struct card {
    atomic_uint traits;
    atomic_uint failing_destroys; /* So many more calls of ibv_destroy_qp fail. */
    atomic_uint full_devices;     /* A bit for each that has no room for a queue pair. */

    atomic_uint commands;
    atomic_uint polls;
    /* By the digit that ends the device's name. */
    atomic_uint created_pairs[CARD_DEVICES];
    atomic_uint live_pairs[CARD_DEVICES];
    _Atomic uint64_t registered_bytes[CARD_DEVICES]; /* Since the start. */
} card;

#endif
