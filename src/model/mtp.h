/* A model's layer for multi-token prediction (MTP), which drafts. It is a weight set of its own, with no part
 * in the fingerprint, since it cannot change a reply.
 *
 * At each position it takes the token there and the model's hidden state at the position before, and guesses
 * the next token. So its keys and values depend only on the tokens up to them, like the model's own. They lie
 * in the same slots, and every step fills them, so that a prefix hit or a snapshot serves drafts too. */
#ifndef EAD_MODEL_MTP_H
#define EAD_MODEL_MTP_H

#include "model/model.h"

/* Sets *source to the checkpoint that has the layer, or to NULL. That is `separate`, once it is opened, if
 * the caller names a file or one lies beside the model's. Close `separate` whatever happens. */
ead_status ead_mtp_find(const ead_model *model, const ead_checkpoint *own, const char *named,
                        ead_checkpoint *separate, const ead_checkpoint **source, ead_error *err);

/* Makes room for the layer's state in the model's outline. */
ead_status ead_mtp_add_state(ead_model *model, ead_error *err);

/* Release *out after a failure too. */
ead_status ead_mtp_load(const ead_model *model, const ead_checkpoint *source, ead_weight_set **out,
                        ead_error *err);

#endif
