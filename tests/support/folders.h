/* Temporary folders of files, for unit tests. */
#ifndef EAD_TESTS_FOLDERS_H
#define EAD_TESTS_FOLDERS_H

#include <dirent.h>
#include <unistd.h>

#include "support/unit.h"

static inline void remove_folder(const char *folder) {
    DIR *list = opendir(folder);
    for (const struct dirent *entry; (entry = readdir(list));)
        unlinkat(dirfd(list), entry->d_name, 0);
    closedir(list);
    assert_int_equal(rmdir(folder), 0);
}

#endif
