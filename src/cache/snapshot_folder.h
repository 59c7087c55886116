/* The folder of snapshots, and its budget. Any thread may read files. One thread at a time may store them. */
#ifndef EAD_CACHE_SNAPSHOT_FOLDER_H
#define EAD_CACHE_SNAPSHOT_FOLDER_H

#include "cache/snapshot_file.h"

typedef struct {
    char *path;
    int fd;
    uint64_t budget;
    uint64_t used; /* belongs to the thread that stores */
} ead_snapshot_folder;

/* Makes the folder if need be, and trims it to the budget. Close it after a failure too. */
ead_status ead_snapshot_folder_open(ead_snapshot_folder *folder, const char *path, uint64_t budget,
                                    ead_error *err);
void ead_snapshot_folder_close(ead_snapshot_folder *folder);

/* Milliseconds on the clock that the times of use go by. */
int64_t ead_snapshot_now(void);

/* False only if the file is surely absent. */
bool ead_snapshot_exists(const ead_snapshot_folder *folder, const ead_snapshot *snapshot);

/* As ead_snapshot_read. A file that is absent or at fault holds no kinds, and an absent one is no problem. */
const char *ead_snapshot_load(const ead_snapshot_folder *folder, const ead_snapshot *snapshot,
                              ead_state_kind kind, ead_snapshot_contents *out);

/* Sets the time of the file's last use. False if that fails, as it does where there is no file. */
bool ead_snapshot_touch(const ead_snapshot_folder *folder, const ead_snapshot *snapshot, int64_t used_at);

enum { EAD_SNAPSHOT_NO_ROOM = -1 };

/* Writes the file, and makes room for it by removing those that were last used before `used_at`. Returns 0,
 * errno's value, or EAD_SNAPSHOT_NO_ROOM if the later ones fill the budget. */
int ead_snapshot_store(ead_snapshot_folder *folder, const ead_snapshot *snapshot, uint32_t kinds,
                       const uint8_t *bytes, int64_t used_at);

#endif
