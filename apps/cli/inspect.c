/* eadem tokenize and eadem info. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

int tokenize_command(const options *o) {
    text said;
    session s = {0};
    ead_tokens tokens = {0};
    ead_error err;
    int status = read_prompt(o, &said);
    if (status == EXIT_SUCCESS)
        status = open_session(o, TEXT_ONLY, &s);
    if (status == EXIT_SUCCESS)
        status = report(ead_tokenize(s.model, said.data, said.size, !o->no_bos, &tokens, &err), &err);
    if (status == EXIT_SUCCESS) {
        putchar('[');
        for (size_t i = 0; i < tokens.count; i++)
            printf("%s%d", i ? ", " : "", tokens.ids[i]);
        puts("]");
    }
    ead_free(tokens.ids);
    close_session(&s);
    free(said.data);
    return status;
}

static json_t *list_devices(void) {
    ead_device_info devices[MOST_DEVICES];
    const size_t count = ead_devices_list(devices, MOST_DEVICES);
    json_t *list = json_pack("[{s:s}]", "name", "cpu");
    bool whole = true;
    for (size_t i = 0; i < count && i < MOST_DEVICES; i++) /* null: a description that is not UTF-8 */
        whole &= json_array_append_new(list, json_pack("{s:s, s:o?, s:I}", "name", devices[i].name,
                                                       "description", json_string(devices[i].description),
                                                       "memory", (json_int_t)devices[i].memory)) == 0;
    if (whole)
        return list;
    json_decref(list);
    return NULL;
}

static json_t *describe(const session *s) {
    const ead_model_info *m = &s->info;
    const ead_engine_info e = ead_engine_get_info(s->engine);
    const ead_rule *rule = &m->recommended;
    json_t *end_ids = json_array(), *capabilities = json_array();
    bool whole = true;
    for (size_t i = 0; i < m->n_end_ids; i++)
        whole &= json_array_append_new(end_ids, json_integer(m->end_ids[i])) == 0;
    for (ead_capability c = 0; ead_capability_name(c); c++)
        if (e.capabilities >> c & 1)
            whole &= json_array_append_new(capabilities, json_string(ead_capability_name(c))) == 0;

#define TEXT(value) json_string(value)
#define WHOLE(value) json_integer((json_int_t)(value))
    const struct {
        const char *name;
        json_t *value;
    } facts[] = {
        {"path", TEXT(m->path)},
        {"architecture", TEXT(m->architecture)},
        {"fingerprint", TEXT(m->fingerprint)},
        {"parameters", WHOLE(m->parameters)},
        {"weight_bytes", WHOLE(m->weight_bytes)},
        {"weight_types", TEXT(m->weight_types)},
        {"layers", WHOLE(m->n_layers)},
        {"hidden", WHOLE(m->hidden)},
        {"feed_forward", WHOLE(m->inner)},
        {"heads", WHOLE(m->n_heads)},
        {"key_heads", WHOLE(m->n_kv_heads)},
        {"head_dim", WHOLE(m->head_dim)},
        {"model_context", WHOLE(m->context)},
        {"vocabulary", WHOLE(m->vocab)},
        {"end_ids", end_ids},
        {"chat_template", json_boolean(m->chat_template)},
        {"recommended", json_pack("{s:f, s:I, s:f, s:f, s:f}", "temperature", rule->temperature, "top_k",
                                  (json_int_t)rule->top_k, "top_p", rule->top_p, "min_p", rule->min_p,
                                  "repetition_penalty", rule->repetition_penalty)},
        {"numerics", WHOLE(EAD_NUMERICS)},
        {"device", TEXT(e.device)},
        {"isa", TEXT(e.isa)},
        {"threads", WHOLE(e.threads)},
        {"context", WHOLE(e.context)},
        {"cache_bytes", WHOLE(e.cache_bytes)},
        {"cache_bytes_per_token", WHOLE(m->cache_bytes_per_token)},
        {"capabilities", capabilities},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < sizeof facts / sizeof *facts; i++) /* null: a path that is not UTF-8 */
        whole &=
            json_object_set_new(object, facts[i].name, facts[i].value ? facts[i].value : json_null()) == 0;
    if (whole)
        return object;
    json_decref(object);
    return NULL;
}

static bool print_value(const json_t *value) {
    char *json = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(6));
    const char *shown = json_is_string(value) ? json_string_value(value) : json;
    if (shown)
        print_safely(stdout, shown, strlen(shown));
    putchar('\n');
    free(json);
    return shown != NULL;
}

static void print_device(const char *heading, const json_t *device) {
    const char *description = json_string_value(json_object_get(device, "description"));
    printf("%-22s %s", heading, json_string_value(json_object_get(device, "name")));
    if (description) {
        printf(", %.1f GB: ", 1e-9 * json_number_value(json_object_get(device, "memory")));
        print_safely(stdout, description, strlen(description));
    }
    putchar('\n');
}

static int print_info(const options *o, const session *s) {
    json_t *object = s->model ? describe(s) : json_object(), *devices = list_devices(), *value;
    bool printed = object && devices;
    const char *name;
    size_t index;
    if (o->json) {
        printed = printed && json_object_set(object, "devices", devices) == 0 && print_value(object);
    } else {
        json_object_foreach (object, name, value) {
            printf("%-22s ", name);
            printed &= print_value(value);
        }
        json_array_foreach (devices, index, value)
            print_device(index ? "" : "devices", value);
    }
    json_decref(object);
    json_decref(devices);
    return printed ? EXIT_SUCCESS : out_of_memory();
}

int info_command(const options *o) {
    session s = {0};
    int status = o->model ? open_session(o, WITH_ENGINE, &s) : EXIT_SUCCESS;
    if (status == EXIT_SUCCESS)
        status = print_info(o, &s);
    close_session(&s);
    return status;
}
