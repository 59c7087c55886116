#include "model/config.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "formats/text_file.h"
#include "model/arch/arch.h"

enum { USUAL_FP8_BLOCK = 128 };

/* ---- Faults ---- */

void ead_config_fail(ead_config *c, ead_status status, const char *fmt, ...) {
    if (c->status != EAD_OK)
        return;
    c->status = status;
    va_list args;
    va_start(args, fmt);
    char message[sizeof c->error.message];
    vsnprintf(message, sizeof message, fmt, args);
    va_end(args);
    ead_error_set(&c->error, "%s", message);
    ead_error_prefix(&c->error, "%s", c->path);
}

static void pass_on(ead_config *c, ead_status status, const ead_error *error) {
    if (status != EAD_OK)
        ead_config_fail(c, status, "%s", error->message);
}

/* ---- Keys ---- */

ead_str ead_config_side(const ead_config *c, const char *both) {
    const char *bar = strchr(both, '|');
    if (!bar)
        return ead_str_of(both);
    return ead_is_gguf(c) ? ead_str_of(bar + 1) : (ead_str){both, (size_t)(bar - both)};
}

typedef struct {
    char name[96]; /* the spelling that is present, or else the first */
    bool present;
    const json_t *value; /* in a folder */
} config_key;

static bool ask_gguf(ead_config *c, const char *name) {
    const ead_gguf *gguf = c->checkpoint->gguf;
    if (!ead_gguf_has(gguf, name))
        return false;
    for (size_t i = 0; i < ead_gguf_key_count(gguf); i++)
        c->asked[i] |= ead_str_is(ead_gguf_key(gguf, i), name);
    return true;
}

static config_key look_up(ead_config *c, ead_str spelling) {
    config_key key = {0};
    if (ead_is_gguf(c)) {
        snprintf(key.name, sizeof key.name, "%s.%.*s", c->arch->gguf_name, EAD_STR_ARG(spelling));
        key.present = ask_gguf(c, key.name);
    } else {
        snprintf(key.name, sizeof key.name, "%.*s", EAD_STR_ARG(spelling));
        key.value = ead_json_member(c->object, key.name);
        key.present = key.value != NULL;
    }
    return key;
}

static config_key find_key(ead_config *c, const char *both) {
    config_key found = {0};
    for (ead_str rest = ead_config_side(c, both); rest.size;) {
        const char *comma = memchr(rest.data, ',', rest.size);
        const size_t size = comma ? (size_t)(comma - rest.data) : rest.size, taken = size + (comma != NULL);
        const config_key key = look_up(c, (ead_str){rest.data, size});
        if (!found.name[0] || (key.present && !found.present))
            found = key;
        rest = (ead_str){rest.data + taken, rest.size - taken};
    }
    return found;
}

static void complain(ead_config *c, const config_key *key, const char *problem) {
    ead_config_fail(c, EAD_ERR_FORMAT, "%s'%s' %s", ead_is_gguf(c) ? "key " : "", key->name, problem);
}

void ead_config_refuse(ead_config *c, const char *both) {
    const config_key key = find_key(c, both);
    ead_config_fail(c, EAD_ERR_UNSUPPORTED, "this value of '%s' is not supported; use another model",
                    key.name);
}

json_t *ead_config_enter(ead_config *c, json_t *object) {
    json_t *outer = c->object;
    c->object = object;
    return outer;
}

/* ---- Values ---- */

bool ead_config_has(ead_config *c, const char *both) {
    return find_key(c, both).present;
}

size_t ead_read_size(ead_config *c, const char *both, int64_t fallback, int64_t most) {
    const config_key key = find_key(c, both);
    const int least = fallback != 0;
    int64_t size = fallback;
    ead_error error;
    if (!key.present && fallback == EAD_NEEDED)
        complain(c, &key, "is missing");
    else if (key.present && ead_is_gguf(c))
        pass_on(c, ead_gguf_get_int(c->checkpoint->gguf, key.name, &size, &error), &error);
    else if (key.present && !ead_json_whole(key.value, least, most, &size))
        size = -1;
    if (size < least || size > most) {
        char range[64];
        snprintf(range, sizeof range, "is not a whole number from %d to %lld", least, (long long)most);
        complain(c, &key, range);
    }
    return c->status == EAD_OK ? (size_t)size : 1;
}

double ead_read_number(ead_config *c, const char *both, double fallback) {
    const config_key key = find_key(c, both);
    double number = fallback;
    ead_error error;
    if (!key.present && isnan(fallback))
        complain(c, &key, "is missing");
    else if (key.present && ead_is_gguf(c))
        pass_on(c, ead_gguf_get_float(c->checkpoint->gguf, key.name, &number, &error), &error);
    else if (json_is_number(key.value))
        number = json_number_value(key.value);
    else if (key.present)
        complain(c, &key, "is not a number");
    return c->status == EAD_OK ? number : 1;
}

bool ead_read_flag(ead_config *c, const char *both, bool fallback) {
    const config_key key = find_key(c, both);
    ead_error error;
    if (key.present && ead_is_gguf(c))
        pass_on(c, ead_gguf_get_bool(c->checkpoint->gguf, key.name, &fallback, &error), &error);
    else if (key.present && !json_is_boolean(key.value))
        complain(c, &key, "is not true or false");
    return key.value ? json_is_true(key.value) : fallback;
}

ead_str ead_read_word(ead_config *c, const char *both, const char *fallback) {
    const config_key key = find_key(c, both);
    ead_str word = ead_str_of(fallback);
    ead_error error;
    if (key.present && ead_is_gguf(c))
        pass_on(c, ead_gguf_get_string(c->checkpoint->gguf, key.name, &word, &error), &error);
    else if (key.present && !ead_json_is_text(key.value))
        complain(c, &key, "is not a string");
    return key.value ? ead_json_str(key.value) : word;
}

static void complain_of_list(ead_config *c, const config_key *key, size_t count) {
    char problem[64];
    snprintf(problem, sizeof problem, "is not a list of %zu numbers", count);
    complain(c, key, problem);
}

static bool read_gguf_list(ead_config *c, const config_key *key, size_t count, bool may_go_on, double *out) {
    const ead_gguf *gguf = c->checkpoint->gguf;
    if (ead_gguf_get_float(gguf, key->name, &(double){0}, NULL) == EAD_OK)
        return false;
    double *items = NULL;
    size_t found = 0;
    ead_error error;
    pass_on(c, ead_gguf_get_floats(gguf, key->name, &items, &found, &error), &error);
    if (found < count || (found > count && !may_go_on))
        complain_of_list(c, key, count);
    for (size_t i = 0; i < ead_min(found, count); i++)
        out[i] = items[i];
    free(items);
    return c->status == EAD_OK;
}

static bool read_list(ead_config *c, const char *both, size_t count, bool may_go_on, double *out) {
    const config_key key = find_key(c, both);
    if (key.present && ead_is_gguf(c))
        return read_gguf_list(c, &key, count, may_go_on, out);
    if (!json_is_array(key.value))
        return false;
    bool fits = may_go_on ? json_array_size(key.value) >= count : json_array_size(key.value) == count;
    for (size_t i = 0; fits && i < count; i++) {
        const json_t *item = json_array_get(key.value, i);
        fits = json_is_number(item) || json_is_boolean(item);
        out[i] = json_is_true(item) ? 1 : json_number_value(item);
    }
    if (!fits)
        complain_of_list(c, &key, count);
    return fits;
}

bool ead_read_list(ead_config *c, const char *both, size_t count, double *out) {
    return read_list(c, both, count, false, out);
}

void ead_read_each_layer(ead_config *c, const char *both, size_t n_layers, double *out) {
    const bool listed = read_list(c, both, n_layers, true, out);
    const double value = listed ? 0 : ead_read_number(c, both, NAN);
    for (size_t i = 0; !listed && i < n_layers; i++)
        out[i] = value;
}

void ead_read_layer_sizes(ead_config *c, const char *both, size_t n_layers, int least, size_t *out) {
    double values[EAD_MAX_LAYERS];
    ead_read_each_layer(c, both, n_layers, values);
    for (size_t i = 0; i < n_layers; i++) {
        const bool fits = values[i] >= least && values[i] <= EAD_MAX_WIDTH && values[i] == floor(values[i]);
        if (!fits)
            ead_config_refuse(c, both);
        out[i] = fits ? (size_t)values[i] : 1;
    }
}

void ead_expect(ead_config *c, const char *both, double value) {
    const config_key key = find_key(c, both);
    const double found = ead_read_number(c, both, value);
    if (found != value)
        ead_config_fail(c, EAD_ERR_UNSUPPORTED, "'%s' is %g; only %g is supported", key.name, found, value);
}

bool ead_gguf_has_tensor(const ead_config *c, size_t layer, const char *name) {
    char whole[EAD_MAX_NAME];
    snprintf(whole, sizeof whole, "blk.%zu.%s", layer, name);
    return ead_tensor_find(&c->checkpoint->tensors, whole) != NULL;
}

/* ---- Opening and closing ---- */

static void find_architecture(ead_config *c, ead_str name, bool gguf) {
    ead_error error;
    pass_on(c, ead_architecture_find(name, gguf, &c->arch, &error), &error);
}

static void open_gguf(ead_config *c, const ead_checkpoint *checkpoint) {
    c->checkpoint = checkpoint;
    if (checkpoint->tensors.count == 0 && checkpoint->has_all_tensors)
        ead_config_fail(c, EAD_ERR_FORMAT, "holds a vocabulary but no weights; it serves only to tokenize");
    ead_str name = {0};
    ead_error error;
    pass_on(c, ead_gguf_get_string(checkpoint->gguf, "general.architecture", &name, &error), &error);
    if (!name.data)
        ead_config_fail(c, EAD_ERR_FORMAT, "key 'general.architecture' is missing");
    else
        find_architecture(c, name, true);
    if (!(c->asked = calloc(ead_gguf_key_count(checkpoint->gguf) + 1, sizeof *c->asked)))
        pass_on(c, ead_fail_nomem(&error), &error);
}

/* Whether compressed-tensors keeps plain FP8 matrices, and does not transform their inputs. */
static bool is_compressed_to_fp8(const json_t *settings) {
    return ead_json_is_word(json_object_get(settings, "format"), "float-quantized") &&
           json_object_size(json_object_get(settings, "transform_config")) == 0;
}

/* The tensors say which of them are FP8. Only the size of the blocks that share a scale is read here. */
static void read_quantisation(ead_config *c, json_t *settings) {
    const ead_str method = ead_json_str(ead_json_member(settings, "quant_method"));
    const bool compressed = ead_str_is(method, "compressed-tensors") && is_compressed_to_fp8(settings);
    if (settings && !compressed && !ead_str_is(method, "fp8") && !ead_str_is(method, "mxfp4"))
        ead_config_fail(c, EAD_ERR_UNSUPPORTED,
                        "weights with a quantization_config (%.*s) other than FP8 and MXFP4 are not "
                        "supported; use a GGUF file, or "
                        "have the unquantised model quantised as it loads",
                        EAD_STR_ARG(method));
    json_t *group = json_object_iter_value(json_object_iter(json_object_get(settings, "config_groups")));
    json_t *outer = ead_config_enter(c, compressed ? json_object_get(group, "weights") : settings);
    double block[] = {USUAL_FP8_BLOCK, USUAL_FP8_BLOCK};
    static const char key[] = "weight_block_size,block_structure";
    ead_read_list(c, key, EAD_COUNT(block), block);
    for (size_t i = 0; i < EAD_COUNT(block); i++) {
        if (block[i] >= 1 && block[i] <= EAD_MAX_WIDTH && block[i] == floor(block[i]))
            c->fp8_block[i] = (size_t)block[i];
        else
            ead_config_refuse(c, key);
    }
    ead_config_enter(c, outer);
}

/* A wrapper keeps its text model's settings apart. Of its own, only this one counts: it ties the head, unless
 * one of the two says no and the other does not say yes. */
static int take_wrapped(json_t *root, json_t *file) {
    static const char key[] = "tie_word_embeddings";
    json_t *text = ead_json_member(file, "text_config");
    const json_t *outer = json_object_get(file, key);
    if (json_object_set_new(root, key, json_boolean(!json_is_false(outer))) != 0 ||
        json_object_update(root, json_is_object(text) ? text : file) != 0)
        return -1;
    return json_is_true(outer) ? json_object_set_new(root, key, json_true()) : 0;
}

static void open_json(ead_config *c, json_t *file) {
    const ead_str type = ead_json_str(ead_json_member(file, "model_type"));
    const json_t *stated = ead_json_member(ead_json_member(file, "text_config"), "model_type");
    const ead_str text_type = ead_unwrap_type(type, ead_json_str(stated));
    if (type.size == 0)
        ead_config_fail(c, EAD_ERR_FORMAT, "'model_type' is missing");
    find_architecture(c, text_type, false);
    if (c->status != EAD_OK)
        return;
    c->root = ead_json_parse(ead_str_of(c->arch->defaults), (ead_json_options){0}, NULL);
    c->object = c->root;
    const bool wrapped = !ead_str_equal(type, text_type);
    ead_error error;
    if (!c->root || (wrapped ? take_wrapped(c->root, file) : json_object_update(c->root, file)) != 0)
        pass_on(c, ead_fail_nomem(&error), &error);
    else
        read_quantisation(c, ead_json_member(file, "quantization_config"));
}

static ead_status first_fault(const ead_config *c, ead_error *err) {
    if (c->status != EAD_OK && err)
        *err = c->error;
    return c->status;
}

ead_status ead_config_open(const ead_checkpoint *checkpoint, ead_config **out, ead_error *err) {
    ead_config *c = calloc(1, sizeof *c);
    *out = c;
    if (!c)
        return ead_fail_nomem(err);
    if (checkpoint->gguf) {
        memcpy(c->path, checkpoint->path, sizeof c->path);
        open_gguf(c, checkpoint);
        return first_fault(c, err);
    }
    json_t *file;
    EAD_TRY(ead_path_join(c->path, checkpoint->path, "config.json", err));
    EAD_TRY(ead_json_load(checkpoint->path, "config.json", false, &file, err));
    open_json(c, file);
    json_decref(file);
    return first_fault(c, err);
}

void ead_config_free(ead_config *c) {
    if (!c)
        return;
    json_decref(c->root);
    free(c->asked);
    free(c);
}

static bool is_harmless(ead_str name) {
    static const char *const starts[] = {
        "vocab_size",
        "expert_used_count",
        "tensor_data_layout",
        "attention.layer_norm_epsilon", /* copied from config.json even where the norms do not use it */
        "rope.scaling.original_context_length",
        "rope.scaling.finetuned",
        "vision.",
        "mm.",
    };
    for (size_t i = 0; i < EAD_COUNT(starts); i++)
        if (ead_str_starts(name, starts[i]))
            return true;
    return false;
}

static void refuse_unasked_keys(ead_config *c) {
    const ead_gguf *gguf = c->checkpoint->gguf;
    const char *prefix = c->arch->gguf_name;
    const size_t skipped = strlen(prefix) + 1;
    for (size_t i = 0; i < ead_gguf_key_count(gguf); i++) {
        const ead_str key = ead_gguf_key(gguf, i);
        const bool is_own = key.size > skipped && ead_str_starts(key, prefix) && key.data[skipped - 1] == '.';
        if (is_own && !c->asked[i] && !is_harmless((ead_str){key.data + skipped, key.size - skipped}))
            ead_config_fail(c, EAD_ERR_UNSUPPORTED,
                            "key '%.*s' asks for something that is not supported; use a plain %s model",
                            EAD_STR_ARG(key), prefix);
    }
}

ead_status ead_config_outcome(ead_config *c, ead_error *err) {
    if (ead_is_gguf(c))
        refuse_unasked_keys(c);
    return first_fault(c, err);
}
