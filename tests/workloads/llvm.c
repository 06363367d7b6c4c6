/* Parses a module with Debian's libLLVM, a library of 100 MB. */
#include "workload.h"

#include <string.h>

void *LLVMContextCreate(void);
void LLVMContextDispose(void *context);
void *LLVMCreateMemoryBufferWithMemoryRangeCopy(const char *text, size_t length, const char *name);
int LLVMParseIRInContext(void *context, void *buffer, void **module, char **message);

static void set_up(int size)
{
    (void)size;
}

long root(int round)
{
    static const char text[] = "define i32 @twice(i32 %x) {\n %y = add i32 %x, %x\n ret i32 %y\n}";
    void *context = LLVMContextCreate(), *module;
    char *message;
    int failed = LLVMParseIRInContext(
        context, LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), "text"), &module,
        &message);

    LLVMContextDispose(context);
    return failed + round;
}
