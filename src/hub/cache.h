/* One repository's part of Hugging Face's cache.
 *
 *     <root>/models--<org>--<repo>/refs/main                  a commit id
 *                                 /trees/<commit>.json        its listing; older clients write none
 *                                 /blobs/<id>                 checked content, named by its checksum
 *                                 /blobs/<id>.incomplete      the start of that content, unchecked
 *                                 /snapshots/<commit>/<path>  a relative link to a blob
 *                                 /.no_exist/<commit>/<path>  a file that a client asked for in vain
 *     <root>/.locks/models--<org>--<repo>/<id>.lock           held with flock while a blob is written
 *
 * Everything but an incomplete blob appears in one step, so a process may be killed at any point. */
#ifndef EAD_HUB_CACHE_H
#define EAD_HUB_CACHE_H

#include "hub/http.h"
#include "hub/hub.h"
#include "hub/listing.h"

typedef struct {
    char root[EAD_PATH_MAX];
    char folder[256];                     /* models--<org>--<repo> */
    char commit[EAD_HUB_SHA1_DIGITS + 1]; /* the one in use; empty if there is none yet */
} ead_hub_cache;

/* Finds the cache and takes the commit from refs/main. Writes nothing. */
ead_status ead_hub_cache_open(const char *repo, ead_hub_cache *cache, ead_error *err);

/* True if any client has begun to download the repository. */
ead_status ead_hub_cache_knows_repo(const char *repo, bool *out, ead_error *err);

/* The path of a file in the snapshot, or with NULL, of the snapshot. */
ead_status ead_hub_cache_path(const ead_hub_cache *cache, const char *file, char out[EAD_PATH_MAX],
                              ead_error *err);

/* The saved listing, which the caller releases. Fails if there is none that can be read. */
ead_status ead_hub_cache_load_listing(const ead_hub_cache *cache, json_t **out, ead_error *err);

/* A listing, without checksums, of what the snapshot holds; the caller releases it. */
ead_status ead_hub_cache_scan(const ead_hub_cache *cache, json_t **out, ead_error *err);

/* True if another client has noted that the commit has no such file. */
ead_status ead_hub_cache_knows_absent(const ead_hub_cache *cache, const char *file, bool *out,
                                      ead_error *err);

/* Where the hub has hidden some checksums, it saves only which optional files are absent. */
ead_status ead_hub_cache_save_listing(const ead_hub_cache *cache, json_t *listing, ead_error *err);
ead_status ead_hub_cache_save_ref(const ead_hub_cache *cache, ead_error *err);

/* Puts the chosen files in the snapshot, and downloads those that have no blob. Without a client, such a
 * file is EAD_ERR_NOT_FOUND. The options' check sees the leading files before any weights are fetched. */
ead_status ead_hub_cache_fill(const ead_hub_cache *cache, const ead_hub_choice *choice,
                              ead_hub_client *client, const ead_hub_options *options, ead_error *err);

/* Whether a failure shows that the cache lacks something, and not only that the work failed or was stopped.
 */
static inline bool ead_hub_is_miss(ead_status status) {
    return status != EAD_OK && status != EAD_ERR_NOMEM && status != EAD_ERR_IO && status != EAD_ERR_CANCELLED;
}

#endif
