/* The routes by which a trainer steers the server: vLLM's, and one of SGLang's. They exist only if the server
 * was given a folder, and read nothing outside it. */
#ifndef EAD_SERVER_TRAINER_H
#define EAD_SERVER_TRAINER_H

#include "exchange.h"

/* Resolves the folder, if there is one. */
ead_status open_trainer_dir(server *s, ead_error *err);

handler load_adapter, unload_adapter, update_weights, reset_prefix_cache, show_server_info, show_version;

json_t *update_error(const exchange *x);

/* pause.c */
handler pause_generation, resume_generation, show_paused;

/* While the server is paused, holds a request for the engine or refuses it, as the pause's mode says. */
bool pass_pause(exchange *x);
void end_pause(server *s);

#endif
