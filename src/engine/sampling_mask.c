#include "engine/sampling_mask.h"

#include "engine/reply.h"

enum { MOST_KEPT = 1 << 25 }; /* ids in all of a reply's choices; top_p alone can keep most of a vocabulary */

static ead_status add_set(ead_sequence *s, const uint32_t *words, ead_error *err) {
    const size_t most = MOST_KEPT / s->reply->request.n;
    ead_id_list *ids = &s->kept.ids;
    for (size_t word = 0; word < ead_div_up(s->reply->model->info.vocab, 32); word++)
        for (uint32_t bits = words[word]; bits; bits &= bits - 1)
            if (!ead_id_list_push(ids, (int32_t)(32 * word) + __builtin_ctz(bits)))
                return ead_fail_nomem(err);
    if (ids->count > most)
        return ead_refuse(err, "return_sampling_mask",
                          "a choice's sampling mask holds more than %zu ids; bound it with top_k", most);
    s->kept.starts[ead_sequence_generated(s) + 1] = ids->count;
    return EAD_OK;
}

bool ead_sampling_mask_take(ead_sequence *s, const uint32_t *words) {
    ead_error error;
    const ead_status status = add_set(s, words, &error);
    if (status != EAD_OK)
        ead_sequence_fail(s, status, &error);
    return status == EAD_OK;
}

ead_sampling_mask ead_reply_sampling_mask(ead_reply *reply, size_t i) {
    ead_choice choice;
    if (ead_reply_read(reply, i, &choice, NULL) != EAD_OK || !reply->request.sampling_mask ||
        choice.finish == EAD_RUNNING)
        return (ead_sampling_mask){0};
    const ead_kept_sets *kept = &reply->sequences[i].kept;
    return (ead_sampling_mask){.ids = kept->ids.data, .starts = kept->starts, .n_positions = choice.n_ids};
}
