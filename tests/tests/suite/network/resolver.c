// Stands in for the system's resolver, so that no query leaves the machine. It logs each name, and
// answers 127.0.0.1 for all but missing.test.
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
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real("127.0.0.1", service, hints, found);
}
