/* The settings that Hugging Face's clients take from the environment. An empty variable counts as unset. */
#ifndef EAD_HUB_ENV_H
#define EAD_HUB_ENV_H

#include "base/buffer.h"
#include "base/file.h"

/* Returns NULL for a variable that is unset or empty. */
const char *ead_hub_env(const char *name);

ead_status ead_hub_env_cache(char out[EAD_PATH_MAX], ead_error *err);

/* The folder beside that for Eadem's own files. False if the environment gives none. */
bool ead_hub_env_own_cache(char out[EAD_PATH_MAX]);

/* The name of the variable that forbids the network, or NULL. */
const char *ead_hub_env_offline(void);

/* Appends the token, if there is one, and names the variable or the file that held it. */
ead_status ead_hub_env_token(ead_buffer *token, char source[EAD_PATH_MAX], ead_error *err);

/* A time-out in seconds: 10 unless set, and at most a day. */
ead_status ead_hub_env_seconds(const char *name, long *out, ead_error *err);

#endif
