RELEASE("none", X86_64)
