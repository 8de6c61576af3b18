/* The least that a probe can do. */
__attribute__((section("uprobe"), used)) int nothing(void)
{
	return 0;
}
