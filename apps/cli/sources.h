/* Loads the weights that a record names. A record may be a stranger's, so only a hub name is followed, and
 * never a path. */
#ifndef EAD_CLI_SOURCES_H
#define EAD_CLI_SOURCES_H

#include "base/json.h"
#include "cli.h"

typedef struct {
    char name[640]; /* hf://org/repo@commit[:file], or empty */
    ead_quant quant;
    ead_kv kv;
} hub_source;

/* A zeroed one has loaded nothing. */
typedef struct {
    session s;
    hub_source model; /* the latest that was asked for */
    bool failed;      /* to load; it is not tried again until another has been */
    char failed_adapter[640];
} named_weights;

/* Makes the session that of the record's model, with its adapter if that is on the hub. A failure blames the
 * field "model", so that a run of them is told once. */
ead_status load_named_weights(const options *o, ead_str record, named_weights *w, ead_error *err);

#endif
