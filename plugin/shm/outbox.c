#include "plugin/shm/outbox.h"

#include "base/buffer.h"

/* The receiver copies one part out of the ring while the next is being copied in. */
#define RING_PART (128 * KIB)

unsigned outbox_room(const struct outbox *outbox)
{
    return OUTBOX_DEPTH - (outbox->queued - outbox->retired);
}

static void publish(struct outbox *outbox)
{
    atomic_store(&outbox->ring->posted, outbox->posted);
    if (ring_claim_wake(&outbox->ring->receiver_asleep))
        process_wake(outbox->process);
}

/* Moves the next part of a write into the ring, and makes `entry` that part. False if the ring is full. */
static bool copy_to_ring(struct outbox *outbox, struct post *post, struct entry *entry)
{
    struct entry *rest = &post->entry;
    uint32_t at = outbox->ring_filled % RING_DATA_SIZE;
    uint32_t length = (uint32_t)MIN(MIN(rest->length, RING_PART), RING_DATA_SIZE - at);
    if (length > RING_DATA_SIZE - (outbox->ring_filled - outbox->ring_freed))
        return false;
    buffer_read(&post->source, post->source.size - rest->length, outbox->ring->data + at, length, NULL);
    outbox->events->on_copied(outbox->events, length);
    outbox->ring_filled += length;
    *entry = (struct entry){ENTRY_IN_RING, length, at, rest->id, rest->offset};
    rest->source += length;
    rest->offset += length;
    return true;
}

static bool push(struct outbox *outbox)
{
    uint32_t before = outbox->posted;
    bool use_ring = !atomic_load_explicit(&outbox->ring->can_read, memory_order_relaxed);
    while (outbox->pushed != outbox->queued && outbox->posted - outbox->taken < RING_ENTRIES) {
        struct post *post = &outbox->posts[outbox->pushed % OUTBOX_DEPTH];
        struct entry entry = post->entry;
        if (entry.kind == ENTRY_IN_PLACE && use_ring && !copy_to_ring(outbox, post, &entry))
            break;
        outbox->ring->entries[outbox->posted % RING_ENTRIES] = entry;
        outbox->ring_ends[outbox->posted % RING_ENTRIES] = outbox->ring_filled;
        post->taken_at = ++outbox->posted;
        post->entry.length -= entry.length;
        outbox->pushed += post->entry.length == 0;
        if (entry.kind == ENTRY_IN_RING && entry.length == RING_PART)
            publish(outbox);
    }
    if (outbox->posted != before)
        publish(outbox);
    return outbox->posted != before;
}

void outbox_post(struct outbox *outbox, const struct link_write *writes, unsigned count, const void *frame,
                 size_t size, bool report)
{
    for (const struct link_write *write = writes; write < writes + count; write++)
        outbox->posts[outbox->queued++ % OUTBOX_DEPTH] =
            (struct post){.entry = {ENTRY_IN_PLACE, (uint32_t)write->source.size,
                                    (uintptr_t)write->source.data, write->id, write->offset},
                          .source = write->source};
    size_t index = (size_t)((const uint8_t *)frame - outbox->ring->frames[0]) / WIRE_FRAME_SIZE;
    report |= count > 0;
    outbox->posts[outbox->queued++ % OUTBOX_DEPTH] =
        (struct post){.entry = {.kind = ENTRY_FRAME, .length = (uint32_t)size, .source = index},
                      .writes = count,
                      .report = report};
    outbox->reports += report;
    push(outbox);
}

bool outbox_poll(struct outbox *outbox)
{
    if (outbox->retired == outbox->queued)
        return false;
    uint32_t taken = atomic_load(&outbox->ring->taken);
    /* An impossible count is ignored. A peer that never corrects it times out. */
    if (taken == outbox->taken || taken - outbox->taken > outbox->posted - outbox->taken)
        return false;
    outbox->taken = taken;
    outbox->ring_freed = outbox->ring_ends[(taken - 1) % RING_ENTRIES];
    bool reported = false;
    unsigned writes = 0;
    for (; outbox->retired != outbox->pushed; outbox->retired++) {
        const struct post *post = &outbox->posts[outbox->retired % OUTBOX_DEPTH];
        if ((int32_t)(taken - post->taken_at) < 0)
            break;
        reported |= post->report;
        outbox->reports -= post->report;
        writes += post->writes;
    }
    bool pushed = push(outbox);
    if (reported)
        outbox->events->on_sent(outbox->events, 0, writes);
    return pushed || reported;
}

void outbox_arm(struct outbox *outbox)
{
    if (outbox->reports > 0 || outbox->pushed != outbox->queued)
        atomic_store(&outbox->ring->sender_asleep, 1);
}
