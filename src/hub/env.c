#include "hub/env.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "formats/text_file.h"

const char *ead_hub_env(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_true(const char *name) {
    const char *value = ead_hub_env(name);
    return value && (curl_strequal(value, "1") || curl_strequal(value, "on") || curl_strequal(value, "yes") ||
                     curl_strequal(value, "true"));
}

typedef struct {
    const char *variable, *below;
} place;

/* The path under the first variable that is set, with a leading ~ expanded. Empty if none is. */
static ead_status locate(const place *places, size_t count, char out[EAD_PATH_MAX], ead_error *err) {
    out[0] = '\0';
    for (size_t i = 0; i < count && !out[0]; i++) {
        const char *value = ead_hub_env(places[i].variable), *home = ead_hub_env("HOME");
        if (!value)
            continue;
        bool tilde = home && value[0] == '~' && (value[1] == '/' || !value[1]);
        if (snprintf(out, EAD_PATH_MAX, "%s%s%s", tilde ? home : "", value + tilde, places[i].below) >=
            EAD_PATH_MAX)
            return ead_fail(err, EAD_ERR_ARG, "the path in %s is too long", places[i].variable);
    }
    return EAD_OK;
}

ead_status ead_hub_env_cache(char out[EAD_PATH_MAX], ead_error *err) {
    static const place places[] = {{"HF_HUB_CACHE", ""},
                                   {"HUGGINGFACE_HUB_CACHE", ""},
                                   {"HF_HOME", "/hub"},
                                   {"XDG_CACHE_HOME", "/huggingface/hub"},
                                   {"HOME", "/.cache/huggingface/hub"}};
    EAD_TRY(locate(places, EAD_COUNT(places), out, err));
    if (!out[0])
        return ead_fail(err, EAD_ERR_ARG, "HOME is not set; set HF_HOME to a folder for downloads");
    return EAD_OK;
}

bool ead_hub_env_own_cache(char out[EAD_PATH_MAX]) {
    static const place places[] = {{"XDG_CACHE_HOME", "/eadem"}, {"HOME", "/.cache/eadem"}};
    return locate(places, EAD_COUNT(places), out, NULL) == EAD_OK && out[0];
}

const char *ead_hub_env_offline(void) {
    const char *name = ead_hub_env("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    return is_true(name) ? name : NULL;
}

static ead_status read_token(ead_buffer *text, char source[EAD_PATH_MAX], ead_error *err) {
    static const char *const variables[] = {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"};
    static const place places[] = {{"HF_TOKEN_PATH", ""},
                                   {"HF_HOME", "/token"},
                                   {"XDG_CACHE_HOME", "/huggingface/token"},
                                   {"HOME", "/.cache/huggingface/token"}};
    for (size_t i = 0; i < EAD_COUNT(variables); i++) {
        const char *value = ead_hub_env(variables[i]);
        if (value) {
            snprintf(source, EAD_PATH_MAX, "%s", variables[i]);
            ead_buffer_add_text(text, value);
            return text->failed ? ead_fail_nomem(err) : EAD_OK;
        }
    }
    EAD_TRY(locate(places, EAD_COUNT(places), source, err));
    struct stat info;
    if (stat(source, &info) != 0) /* another user's home holds no token of ours */
        return errno == ENOENT || errno == ENOTDIR || errno == EACCES ? EAD_OK
                                                                      : ead_fail_errno(err, errno, source);
    return info.st_size > 0 ? ead_text_load(source, text, err) : EAD_OK;
}

ead_status ead_hub_env_token(ead_buffer *token, char source[EAD_PATH_MAX], ead_error *err) {
    source[0] = '\0';
    if (is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return EAD_OK;
    ead_buffer text = {0};
    ead_status status = read_token(&text, source, err);
    if (status == EAD_OK && text.size) {
        static const char blanks[] = " \t\r\n";
        const char *start = text.data + strspn(text.data, blanks), *end = start;
        while (*end > ' ' && *end < 0x7F)
            end++;
        if (end + strspn(end, blanks) == text.data + text.size) /* anything else could end the header */
            ead_buffer_add(token, start, (size_t)(end - start));
        else
            status =
                ead_fail(err, EAD_ERR_ARG, "%s holds more than a token; set it to the token alone", source);
    }
    ead_buffer_free(&text);
    return status == EAD_OK && token->failed ? ead_fail_nomem(err) : status;
}

ead_status ead_hub_env_seconds(const char *name, long *out, ead_error *err) {
    const char *value = ead_hub_env(name);
    char *end = NULL;
    long seconds = value ? strtol(value, &end, 10) : 10;
    if (value && (*end || seconds < 0))
        return ead_fail(err, EAD_ERR_ARG, "%s is '%.32s'; set it to a whole number of seconds", name, value);
    *out = seconds ? (long)ead_min((size_t)seconds, 86400) : 10;
    return EAD_OK;
}
