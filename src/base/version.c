/* Where a program and a library of different releases meet. */
#include "base/base.h"

const char *ead_version(void) {
    return EAD_VERSION;
}

ead_status ead_check_reserved(const uint64_t *words, size_t count, const char *type, ead_error *err) {
    for (size_t i = 0; i < count; i++)
        if (words[i])
            return ead_fail(err, EAD_ERR_UNSUPPORTED,
                            "this %s was not initialised, or sets a field that Eadem " EAD_VERSION " lacks",
                            type);
    return EAD_OK;
}
