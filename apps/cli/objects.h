/* Reads the JSON objects of a file one at a time, so the file may have any size. They may stand one to a
 * line, be spread over lines, or be the items of one array, in UTF-8 or UTF-16. */
#ifndef EAD_CLI_OBJECTS_H
#define EAD_CLI_OBJECTS_H

#include <sys/types.h>

#include "base/text_decoder.h"
#include "cli.h"

typedef struct {
    const char *name;
    int fd;
    bool regular;
    off_t start;
    int copy; /* a temporary file that gains all that is read from a pipe, or -1 */

    ead_text_decoder decoder;
    char left_over[4]; /* the bytes that the decoder has not taken yet */
    size_t n_left_over;
    bool ended;

    ead_buffer text; /* a window on the file, in UTF-8 */
    size_t at, line; /* where reading goes on */
    size_t column;   /* of `at`, or SIZE_MAX after an object in the same line */
    size_t indent;   /* of the latest object that began a line */
    long open_arrays;

    size_t count;       /* of the objects met so far, damaged ones included */
    size_t object_line; /* where the latest begins */
    ead_str object;     /* the latest, in the window */
} object_reader;

/* "-" is standard input. Returns an exit status. Close it after a failure too. */
int open_objects(const char *path, object_reader *r);
void close_objects(object_reader *r);

/* Lets rewind_objects work on a pipe, once that has been read to its end. Call it before reading. */
int make_rewindable(object_reader *r);
int rewind_objects(object_reader *r);

/* Leaves the next object, which is valid JSON, in r->object. At the end its data is NULL. After a failure,
 * r->object_line is where the fault is, or 0 if it is the whole file's. A signal that is noted while it waits
 * for a pipe gives EAD_ERR_CANCELLED. */
ead_status next_object(object_reader *r, ead_error *err);

/* Puts the file's name and the line, unless that is 0, before the message of a failure. */
ead_status at_line(const object_reader *r, size_t line, ead_status status, ead_error *err);

/* Calls `take` for each object of a file of records, until one fails. Returns an exit status. */
typedef ead_status record_fn(void *user, const object_reader *r, ead_error *err);
int for_each_record(const char *path, record_fn *take, void *user);

/* After a fault in an object, moves to the next line that begins as an object of this file does. */
ead_status skip_damage(object_reader *r, ead_error *err);

#endif
