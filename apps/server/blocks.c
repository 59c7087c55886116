#include "blocks.h"

#include <inttypes.h>

bool next_block(const job *j, size_t choice, bool finished, block_cursor *at, block_visit *out) {
    const uint32_t n = j->order.request.n;
    ead_reply *reply = j->prompts[choice / n].reply;
    *out = (block_visit){.choice = choice,
                         .index = at->index,
                         .call = at->calls,
                         .first_id = at->first_id,
                         .begins = !at->begun};
    /* The later block is looked for first, since only then is this one known to have all of its text. */
    out->ends = finished || ead_reply_block(reply, choice % n, at->index + 1, &out->block);
    if (!ead_reply_block(reply, choice % n, at->index, &out->block))
        return false;
    const ead_message_block *block = &out->block;
    out->ends |= block->complete;
    out->news = (ead_text){block->text.data + at->sent, block->text.size - at->sent};
    at->sent = block->text.size;
    at->begun = true;
    if (out->ends)
        *at = (block_cursor){.index = at->index + 1,
                             .calls = at->calls + (block->kind == EAD_BLOCK_CALL),
                             .first_id = block->n_ids};
    return out->begins || out->ends || out->news.size > 0;
}

void write_call_id(ead_buffer *out, const char *before, const job *j, const block_visit *visit) {
    const uint64_t seed = seed_of(j->prompts);
    int32_t parts[9] = {
        [5] = (int32_t)(seed >> 32), (int32_t)(uint32_t)seed, (int32_t)visit->choice, (int32_t)visit->call};
    memcpy(parts, j->prompt_digest, sizeof j->prompt_digest);
    char digest[17];
    ead_digest(parts, EAD_COUNT(parts), digest);
    ead_buffer_printf(out, "%s\"call_%s\"", before, digest);
}

void write_extensions(ead_buffer *out, const job *j, const ead_choice *finished) {
    ead_buffer_printf(out, ",\"system_fingerprint\":\"%s\",\"seed\":%" PRIu64,
                      system_fingerprint_of(ead_reply_fingerprint(j->prompts->reply)).text,
                      seed_of(j->prompts));
    if (!finished || !j->order.return_ids)
        return;
    write_ids(out, ",\"prompt_token_ids\":", j->prompts->tokens.ids, j->prompts->tokens.count);
    write_ids(out, ",\"token_ids\":", finished->ids, finished->n_ids);
}
