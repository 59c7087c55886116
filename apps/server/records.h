/* The file to which the server appends its replies' records. */
#ifndef EAD_SERVER_RECORDS_H
#define EAD_SERVER_RECORDS_H

#include "job.h"

/* Creates it, so that a bad path shows before the model is loaded. */
ead_status check_records_file(const char *path, ead_error *err);

/* Adds the record of a finished choice, which names the response in `stats.response`. */
void write_record(ead_buffer *out, const job *j, size_t i);

/* Appends those of all its choices, if the server has such a file. Refuses if it cannot, so that no reply
 * goes out unrecorded. */
bool keep_records(const job *j);

#endif
