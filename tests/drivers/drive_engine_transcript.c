/* Feeds transcripts. Each line of input is `INCLUDE_STOP STOP... | PIECE...`, in hexadecimal. Each line of
 * output is the bytes released after each piece that was taken, then 1 if it stopped, then `x` and the text.
 */
#include "engine/transcript.h"
#include "support/require.h"

enum { MOST_STOPS = 8 };

/* In place. */
static ead_str from_hex(char *word) {
    const size_t size = strlen(word) / 2;
    for (size_t i = 0; i < size; i++)
        word[i] = (char)strtol((char[]){word[2 * i], word[2 * i + 1], '\0'}, NULL, 16);
    word[size] = '\0';
    return (ead_str){word, size};
}

int main(void) {
    for (char line[4096]; fgets(line, sizeof line, stdin);) {
        const char *stop[MOST_STOPS];
        ead_settings settings = {.stop = stop, .include_stop = line[0] == '1'};
        char *word, *rest = line + 1;
        while ((word = strtok_r(rest, " \n", &rest)) && *word != '|' && settings.n_stop < MOST_STOPS)
            stop[settings.n_stop++] = from_hex(word).data;
        ead_transcript t;
        REQUIRE(ead_transcript_init(&t, 0));
        while (!t.stop && (word = strtok_r(rest, " \n", &rest))) {
            REQUIRE(ead_transcript_add(&t, from_hex(word)));
            ead_transcript_find_stop(&t, &settings, t.all.size);
            printf("%zu ", t.released);
        }
        ead_transcript_close(&t);
        printf("%d x", t.stop != NULL);
        for (size_t i = 0; i < t.released; i++)
            printf("%02x", (unsigned char)t.all.data[i]);
        putchar('\n');
        ead_growing_text_free(&t.all);
    }
    return 0;
}
