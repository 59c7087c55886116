/* The head: from a hidden state, or from logits, to a token. It links alone, as libeadem-head.
 *
 * For one row, in this order: the logit, with the model's scale and soft cap; the repetition penalty;
 * presence and frequency penalties less the bias, as one subtraction; bans and the mask; temperature;
 * top-k; top-p; min-p; the draw. Among equal values the lowest id wins.
 *
 * A row's result depends on that row alone: not on its neighbours, the threads or the instruction set.
 * There is no generator state. A draw's noise is a function of the seed, the choice and the preceding
 * ids, so drawing a position again gives the same token. */
#ifndef EADEM_HEAD_H
#define EADEM_HEAD_H

#include "eadem/common.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Rules ---- */

#define EAD_BAN (-100.0f)      /* as a bias: minus infinity, whatever the logit was */
#define EAD_GREEDY_BELOW 1e-5f /* a lower temperature means the largest value, with no filter */

typedef struct {
    int32_t id;
    float value; /* -100 to 100 */
} ead_bias;

typedef struct { /* NOLINT(clang-analyzer-optin.performance.Padding): ordered for reading */
    float temperature;
    uint32_t top_k;           /* keep this many; 0 keeps all */
    float top_p;              /* keep the fewest that hold this share of what top-k kept; 1 keeps all */
    float min_p;              /* keep those at least this likely beside the best; 0 keeps all */
    float repetition_penalty; /* divides positive logits of prompt and reply tokens, multiplies others */
    float presence_penalty;   /* subtracted from tokens that are in the reply */
    float frequency_penalty;  /* subtracted for each time that they are */
    const ead_bias *bias;     /* sorted by id: see ead_bias_sort */
    size_t n_bias;
    uint64_t seed;
    bool processed_logprobs; /* of what is drawn from; otherwise of the logits before any rule */
    uint64_t reserved[4];
} ead_rule;

/* Temperature 1, no filter, no penalty, seed 0, raw logprobs. */
EAD_API ead_rule ead_rule_defaults(void);

EAD_API void ead_bias_sort(ead_bias *bias, size_t count);

/* Refuses values out of range, and a bias that is unsorted, repeats an id or names one past `vocab`. */
EAD_API ead_status ead_rule_check(const ead_rule *rule, size_t vocab, ead_error *err);

/* ---- Rows ---- */

/* Results are ids, and any negative id ends a sequence's results. */
enum {
    EAD_ID_NONE = -1,       /* nothing was wanted, or an earlier draft was rejected */
    EAD_ID_NOT_FINITE = -2, /* a logit that mattered was NaN or +infinity */
    EAD_ID_NO_TOKEN = -3    /* bans and the mask left nothing */
};

enum { EAD_MAX_TOP = 256 };

typedef struct {
    int32_t id; /* EAD_ID_NONE, with logprob 0, where too few tokens are left */
    float logprob;
} ead_top;

typedef enum {
    EAD_WANT_NOTHING, /* nothing else of the row is read, nor its input */
    EAD_WANT_TOKEN,
    EAD_WANT_LOGPROB, /* a token, its logprob and the top list */
    EAD_WANT_SCORE,   /* `target`, its logprob and the top list */
    EAD_WANT_LOGITS   /* all the logits, before any rule */
} ead_want;

/* A zeroed row wants nothing. The head keeps none of these pointers after a call. */
typedef struct { /* NOLINT(clang-analyzer-optin.performance.Padding): ordered for reading */
    ead_want want;
    const ead_rule *rule; /* NULL: ead_rule_defaults */
    uint32_t choice;      /* which of several samples under one seed: a record's index */
    const int32_t *ids;   /* everything before this position: the prompt, then the reply */
    size_t n_ids, n_prompt;
    const uint32_t *allowed; /* NULL, or bit id % 32 of word id / 32 for each id of the vocabulary */

    /* The last of `ids` is a draft, which stands only if the row before this one yields it. If it does
     * not, this row's id is EAD_ID_NONE, and so on down the chain. Give each sequence K + 1 rows, and the
     * ids come out as [sequences][K + 1]; rows that want nothing pad a shorter draft, or leave them out. */
    bool drafted;

    /* For an engine that samples its own drafts: the probabilities [vocab] from which the next row's draft
     * was drawn. The draft is then accepted with probability min(1, p / q), or else a token is drawn from
     * max(p - q, 0). Such a reply has the right distribution, but depends on the drafts. */
    const float *draft_probs;

    int32_t target;
    size_t n_top;  /* up to EAD_MAX_TOP */
    ead_top *top;  /* receives n_top entries, best first */
    float *logits; /* receives n_logits values */

    /* For a row that draws greedily or under a filter: unless NULL, receives the tokens that were left to
     * draw from, in the layout of `allowed`. */
    uint32_t *sampling_mask;

    /* For EAD_WANT_SCORE with raw logprobs: unless NULL, receives the target's place among all tokens,
     * from 1. */
    uint32_t *rank;
} ead_head_row;

/* ---- The head ---- */

/* One thread at a time may use a head, and a forked child may not. */
typedef struct ead_head ead_head;

/* Whether a draw first rules out most tokens from a low-bit sketch of the weights, which takes a byte for
 * each. The choice changes the speed and never the result. AUTO builds the sketch once it is likely to pay,
 * and uses it for as long as it does. */
typedef enum { EAD_SCREEN_AUTO, EAD_SCREEN_ON, EAD_SCREEN_OFF } ead_screen;

typedef struct {
    size_t n_logits; /* the head's rows */
    size_t vocab;    /* ids from here on are padding: counted in raw logprobs, never drawn. 0: n_logits */
    float scale;     /* logit = cap * tanh(logit * scale / cap) */
    float cap;       /* 0 for none */
    size_t threads;  /* 0: as many as there are cores */
    ead_isa isa;

    /* [n_logits][hidden] in the layout of GGUF or safetensors, which the head copies. NULL for a head that
     * is only given logits. */
    const void *weights;
    ead_type type;
    size_t hidden;
    ead_screen screen;
    uint64_t reserved[8];
} ead_head_options;

EAD_API ead_head_options ead_head_defaults(void);

/* Reserves all scratch. Later calls allocate nothing, whatever their number of rows. */
EAD_API ead_status ead_head_create(const ead_head_options *options, ead_head **out, ead_error *err);
EAD_API void ead_head_free(ead_head *head);

/* Both write ids[n_rows] and, unless it is NULL, logprobs[n_rows], with 0 where none was wanted or the id
 * is negative. Row i's input starts `i * stride` elements in, so 0 gives every row the same one. Hidden
 * states come after the final norm.
 * An invalid row fails the call before any work. A row that meets a NaN fails alone, through its id. */
EAD_API ead_status ead_head_from_hidden(ead_head *head, const float *hidden, size_t stride,
                                        const ead_head_row *rows, size_t n_rows, int32_t *ids,
                                        float *logprobs, ead_error *err);
EAD_API ead_status ead_head_from_logits(ead_head *head, const void *logits, ead_type type, size_t stride,
                                        const ead_head_row *rows, size_t n_rows, int32_t *ids,
                                        float *logprobs, ead_error *err);

/* For a caller with its own sampler: applies penalties, bias, bans and the mask in place, to each row that
 * wants anything, and bans the padding. The logits are taken as final: the head's scale and cap are not
 * applied. Cells are computed in float32 and rounded once; the others keep their bits. */
EAD_API ead_status ead_head_adjust(ead_head *head, void *logits, ead_type type, size_t stride,
                                   const ead_head_row *rows, size_t n_rows, ead_error *err);

/* ---- Results ---- */

/* For ids that the caller drew itself: draft[n][k], target[n][k] and bonus[n] give out[n][k + 1], which
 * holds the target's ids through the first mismatch, the bonus if all match, and then EAD_ID_NONE.
 * A negative draft matches nothing, so it ends a shorter draft. */
EAD_API void ead_verify_prefix(const int32_t *draft, const int32_t *target, const int32_t *bonus, size_t n,
                               size_t k, int32_t *out);

/* The number of ids before the first negative one. */
EAD_API size_t ead_accepted_count(const int32_t *ids, size_t width);

/* EAD_OK, or the error that a negative id stands for. */
EAD_API ead_status ead_id_status(int32_t id, ead_error *err);

#ifdef __cplusplus
}
#endif

#endif
