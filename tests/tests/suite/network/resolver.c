// Stands in for the system's resolver, so that no query leaves the machine. It logs each name, and
// answers 127.0.0.1 for all but the few below.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
    FILE *log = fopen("lookups", "a");
    fprintf(log, "%s\n", name);
    fclose(log);
    if (strcmp(name, "missing.test") == 0) return EAI_NONAME;
    if (strcmp(name, "flaky.test") == 0) return EAI_AGAIN;
    if (strcmp(name, "broken.test") == 0) return EAI_FAIL;
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    // This name has 127.0.0.2 eight times before its last address.
    for (int count = 0; strcmp(name, "many.test") == 0 && count < 8; count++) {
        if (real("127.0.0.2", service, hints, found) != 0) return EAI_FAIL;
        while (*found) found = &(*found)->ai_next;
    }
    return real("127.0.0.1", service, hints, found);
}
