// The `generate` example's job, done by llama.cpp with its default settings on two threads:
//
//     llama --tokens N MODEL PROMPT
//     llama --score TEXT MODEL PROMPT
//     llama --quantize f16|q8_0|q4_0 MODEL NEW_MODEL

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <llama.h>

enum { THREADS = 2, MAX_TOKENS = 2048 };

static const struct llama_vocab *vocabulary;
static struct llama_context *context;
static llama_pos position;

static void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "llama: cannot %s\n", what);
        exit(1);
    }
}

static void log_errors(enum ggml_log_level level, const char *text, void *unused) {
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

static int encode(const char *text, llama_token *tokens) {
    int count = llama_tokenize(vocabulary, text, strlen(text), tokens, MAX_TOKENS, true, true);
    require(count > 0, "tokenize the text");
    return count;
}

// Returns the scores of the tokens that could follow.
static const float *read_tokens(const llama_token *tokens, int count) {
    static struct llama_batch_ext *batch;
    if (!batch) batch = llama_batch_ext_init(context);
    llama_batch_ext_clear(batch);
    for (int index = 0; index < count; index++, position++) {
        llama_batch_ext_set_pos(batch, llama_batch_ext_add_token(batch, 0, tokens[index]), &position);
    }
    llama_batch_ext_set_output_logits(batch, count - 1, true);
    require(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0, "run the model");
    return llama_get_logits_ith(context, -1);
}

static llama_token likeliest(const float *scores) {
    llama_token best = 0;
    float highest = scores[0];
    for (int token = 1, count = llama_vocab_n_tokens(vocabulary); token < count; token++) {
        if (scores[token] > highest) highest = scores[best = token];
    }
    return best;
}

static void generate(const char *prompt, llama_token *tokens, int count, int limit) {
    fputs(prompt, stdout);
    for (; limit > 0; limit--, count = 1) {
        fflush(stdout);
        tokens[0] = likeliest(read_tokens(tokens, count));
        if (llama_vocab_is_eog(vocabulary, tokens[0])) break;
        char piece[256];
        int length = llama_token_to_piece(vocabulary, tokens[0], piece, sizeof piece, 0, true);
        require(length >= 0, "spell a token");
        fwrite(piece, 1, length, stdout);
    }
    putchar('\n');
    fflush(stdout);
}

static void score(const llama_token *tokens, int given, int count) {
    for (int done = 0, next = given; next < count; done = next++) {
        const float *scores = read_tokens(tokens + done, next - done);
        double highest = scores[likeliest(scores)], total = 0;
        for (int token = 0; token < llama_vocab_n_tokens(vocabulary); token++) {
            total += exp(scores[token] - highest);
        }
        printf("%d\t%.5f\n", tokens[next], scores[tokens[next]] - highest - log(total));
    }
}

static int quantize(const char *type, const char *from, const char *to) {
    llama_model_quantize_params settings = llama_model_quantize_default_params();
    settings.ftype = !strcmp(type, "f16")    ? LLAMA_FTYPE_MOSTLY_F16
                     : !strcmp(type, "q8_0") ? LLAMA_FTYPE_MOSTLY_Q8_0
                                             : LLAMA_FTYPE_MOSTLY_Q4_0;
    return llama_model_quantize(from, to, &settings);
}

int main(int argc, char **argv) {
    require(argc == 5, "do without four arguments");
    const char *flag = argv[1], *value = argv[2], *prompt = argv[4];
    llama_log_set(log_errors, NULL);
    llama_backend_init();
    if (!strcmp(flag, "--quantize")) return quantize(value, argv[3], argv[4]);

    struct llama_model *model = llama_model_load_from_file(argv[3], llama_model_default_params());
    require(model, "load the model");
    vocabulary = llama_model_get_vocab(model);
    static llama_token tokens[MAX_TOKENS];
    bool scores = !strcmp(flag, "--score");
    int given = encode(prompt, tokens), total = given + atoi(value);
    if (scores) {
        char *whole = malloc(strlen(prompt) + strlen(value) + 1);
        total = encode(strcat(strcpy(whole, prompt), value), tokens);
    }

    // A context of the model's full length would only cost memory and time.
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = total;
    settings.n_threads = settings.n_threads_batch = THREADS;
    context = llama_init_from_model(model, settings);
    require(context, "make a context");
    if (scores) {
        score(tokens, given, total);
    } else {
        generate(prompt, tokens, given, atoi(value));
    }
}
