/* Text to token ids and back. A loaded tokenizer never changes, so threads may share it. */
#ifndef EAD_TEXT_TOKENIZER_H
#define EAD_TEXT_TOKENIZER_H

#include "formats/gguf.h"
#include "text/marked.h"

typedef struct ead_tokenizer ead_tokenizer;

/* Both copy what they need. A folder holds tokenizer.json and the configuration files beside it. */
ead_status ead_tokenizer_from_folder(const char *folder, ead_tokenizer **out, ead_error *err);
ead_status ead_tokenizer_from_gguf(const ead_gguf *gguf, ead_tokenizer **out, ead_error *err);
void ead_tokenizer_free(ead_tokenizer *tokenizer);

/* Converters mistype some markers, which loading from a GGUF file mends. If it did so for `tokenizer`, this
 * loads the file's tokens as they are typed, which is how release 1 read them. Otherwise *out is NULL. */
ead_status ead_tokenizer_as_typed(const ead_tokenizer *tokenizer, const ead_gguf *gguf, ead_tokenizer **out,
                                  ead_error *err);

typedef struct {
    bool add_bos;          /* add what the model's own tokenizer puts around a text, such as BOS */
    bool continues;        /* the text follows other tokens, so SentencePiece puts no space before it */
    const ead_span *plain; /* no special token is matched where it would overlap one of these */
    size_t n_plain;
} ead_encode_options;

/* Appends the ids of `text`. Invalid UTF-8 is refused, with its offset. A failure appends nothing.
 * A chat template writes its own BOS, so its text is encoded without add_bos. */
ead_status ead_tokenizer_encode(const ead_tokenizer *tokenizer, ead_str text,
                                const ead_encode_options *options, ead_id_list *ids, ead_error *err);

/* The ids in use are 0 to size - 1. A model's head may be padded past them. */
size_t ead_tokenizer_size(const ead_tokenizer *tokenizer);

/* The bytes that a token adds to a text; they may be part of a character. A special token gives its
 * spelling. `first` says that nothing precedes it, where SentencePiece drops the space that it added.
 * An id that is not in use gives no bytes. */
ead_str ead_tokenizer_bytes(const ead_tokenizer *tokenizer, int32_t id, bool first);

/* Special tokens mark structure. They cannot come from a message. */
bool ead_tokenizer_is_special(const ead_tokenizer *tokenizer, int32_t id);

/* The special token with this spelling, or -1. */
int32_t ead_tokenizer_special_id(const ead_tokenizer *tokenizer, ead_str spelling);

/* A reply's text leaves out special tokens, but for the markers of reasoning and of calls. Grammar 1 knows
 * only four of those. */
bool ead_tokenizer_is_text(const ead_tokenizer *tokenizer, int32_t id, uint32_t grammar);

/* Whether it has any of the others. */
bool ead_tokenizer_has_markers(const ead_tokenizer *tokenizer);

/* -1 where the model has none. */
int32_t ead_tokenizer_bos(const ead_tokenizer *tokenizer);
int32_t ead_tokenizer_eos(const ead_tokenizer *tokenizer);

/* What add_bos puts around a text. */
typedef struct {
    const ead_id_list *before, *after;
} ead_frame;

ead_frame ead_tokenizer_frame(const ead_tokenizer *tokenizer);

/* Whether it puts every text in lower case. */
bool ead_tokenizer_lowers(const ead_tokenizer *tokenizer);

/* The ids that end a reply, ascending, from every place that lists them. */
const int32_t *ead_tokenizer_end_ids(const ead_tokenizer *tokenizer, size_t *count);

/* A hash of each token's bytes and whether it is special, in order of id. */
uint64_t ead_tokenizer_hash(const ead_tokenizer *tokenizer);

#endif
