/* xxHash, for fingerprints and checksums. */
#ifndef EAD_BASE_HASH_H
#define EAD_BASE_HASH_H

#define XXH_STATIC_LINKING_ONLY /* for states on the stack */
#define XXH_INLINE_ALL
#include <xxhash.h>

#endif
