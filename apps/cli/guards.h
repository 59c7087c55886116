/* What keeps a failure of the machine from passing for bad input, or from changing what is read and written.
 */
#ifndef EAD_CLI_GUARDS_H
#define EAD_CLI_GUARDS_H

#include "cli.h"

/* Keeps the numbers of closed standard streams from other files. Call it before opening any. */
void hold_closed_streams(void);

/* The exit status that suits errno's value from a file that the user named. */
int exit_status_of(int code);

/* Says what went wrong with that file, and returns the status. */
int cannot_read(const char *name, int code);

#endif
