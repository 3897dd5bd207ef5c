/* How a reader gets a version of a model. Each step is a receive of one of these names, with `published_only`
 * set, so it takes any transport and both hosts can serve it. The key's `frame` is a random number that names
 * the reader's hold, and its `iteration` is the argument. Numbers are little-endian. */
#ifndef DTF_HOST_MODEL_WIRE_H
#define DTF_HOST_MODEL_WIRE_H

#define MODEL_PROTOCOL 3
#define MODEL_RESERVED "__dtf__/"

/* These three are followed by at most one condition, a slash and the model's name. They make the hold, and
 * give a ticket: u32 MODEL_PROTOCOL, u32 size of the manifest, u64 version number, u64 version id, u64 run.
 */
#define MODEL_OPEN MODEL_RESERVED "open"     /* The argument is the lowest number that will do. */
#define MODEL_AWAIT MODEL_RESERVED "await"   /* The same, but waits for such a version. */
#define MODEL_RESUME MODEL_RESERVED "resume" /* The argument is the id of the version. */
#define MODEL_TICKET_SIZE 32

/* The conditions. */
#define MODEL_EXACT '='     /* No higher number will do. */
#define MODEL_OTHER_RUN '!' /* With a run in hexadecimal: any number of another run will do. */
#define MODEL_RUN_DIGITS 16

/* Gets no reply while the hold lasts. It is cancelled when the reader dies, which the publisher thus learns.
 */
#define MODEL_WATCH MODEL_RESERVED "watch"
/* Ends the hold. The reply is empty. */
#define MODEL_CLOSE MODEL_RESERVED "close"

/* Starts the hashing, and gives u64 blocks read so far, u64 1 if MODEL_HASHES is ready or else 0. With an
 * argument, the reply waits for that, for up to a second. */
#define MODEL_HASHING MODEL_RESERVED "hashing"
#define MODEL_HASHING_SIZE 16

/* The rest are tensors of bytes, which are received in ranges. */
#define MODEL_MANIFEST MODEL_RESERVED "listing"
#define MODEL_BYTES MODEL_RESERVED "bytes"   /* The stored items, end to end. A range lies within one. */
#define MODEL_HASHES MODEL_RESERVED "hashes" /* Of each block, as the whole version was at one instant. */
#define MODEL_REHASH MODEL_RESERVED "rehash" /* The same, but the blocks are read anew. */
#define MODEL_MAX_REHASH_BLOCKS 4

#endif
