// Prints how many lines each of the named files has.
#include <stdio.h>

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        FILE *file = fopen(argv[i], "r");
        if (!file) {
            perror(argv[i]);
            return 3;
        }
        long lines = 0;
        for (int c; (c = getc(file)) != EOF;) lines += c == '\n';
        fclose(file);
        printf("%ld %s\n", lines, argv[i]);
    }
}
