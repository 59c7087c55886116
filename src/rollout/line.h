/* What the files of rollouts share. */
#ifndef EAD_ROLLOUT_LINE_H
#define EAD_ROLLOUT_LINE_H

#include "base/json_fields.h"
#include "eadem/rollout.h"
#include "eadem/weights.h"

struct ead_line {
    ead_line_info info;
    ead_tokens ids;
    ead_settings *settings;
    ead_adapter_info adapter; /* whose name is empty for none */
    ead_tokens *predictions;  /* for each choice, with their ids after them; or NULL */
    ead_text *unread;         /* with their bytes after them */
    ead_buffer stats;         /* the members that a record's `stats` gains, each after a comma */
    ead_buffer carried;
};

bool ead_is_setting(ead_str name);

/* batch.c: a request of OpenAI's Batch files. */
bool ead_is_batch_request(const ead_fields *fields);

/* Writes the plain line that asks for the same, and sets what the request says beside its settings. */
ead_status ead_batch_request_read(const ead_model *model, const ead_fields *fields, ead_buffer *line,
                                  ead_request *request, ead_error *err);

/* drafts.c: gives the line's request the predictions that the drafts have for it. */
ead_status ead_drafts_apply(const ead_drafts *drafts, size_t vocab, ead_line *line, ead_error *err);

#endif
