/* Linked into the static program only. */
#include <nss.h>

/*
 * To resolve the name in `serve --listen`, glibc would load the node's NSS modules, which belong
 * to another glibc. These two sources are built in.
 */
__attribute__((constructor)) static void use_built_in_resolvers(void)
{
	__nss_configure_lookup("hosts", "files dns");
}
