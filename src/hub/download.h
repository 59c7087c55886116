/* One file from the hub into one blob: locking, resuming and the checksum. */
#ifndef EAD_HUB_DOWNLOAD_H
#define EAD_HUB_DOWNLOAD_H

#include "hub/http.h"
#include "hub/hub.h"
#include "hub/listing.h"

typedef struct {
    char blob[EAD_PATH_MAX], partial[EAD_PATH_MAX], lock[EAD_PATH_MAX];
} ead_hub_blob_paths;

/* Returns once the blob is there, whichever process fetched it. The paths' folders must exist. With
 * `check_header`, the file is a model's first GGUF file, which the options' check sees as soon as its header
 * has arrived. */
ead_status ead_hub_download(ead_hub_client *client, const char *commit, const ead_hub_file *file,
                            const ead_hub_blob_paths *paths, bool check_header,
                            const ead_hub_options *options, ead_error *err);

#endif
