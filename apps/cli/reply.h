/* Shows a reply as it arrives. */
#ifndef EAD_CLI_REPLY_H
#define EAD_CLI_REPLY_H

#include "cli.h"

/* Submits the prompt under the options' settings and prints the reply, then the speed line. Returns an exit
 * status, which is EXIT_INTERRUPTED after Ctrl-C. The caller frees *reply, which may be NULL. */
int show_reply(const options *o, const session *s, ead_tokens prompt, ead_reply **reply);

#endif
