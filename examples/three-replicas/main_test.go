package main

func Example() {
	main()
	// Output:
	// progress 1 of 4
	// -- SIGTERM to the proxy that runs the call --
	// progress 2 of 4
	// progress 3 of 4
	// progress 4 of 4
	// result
	// -- kill -9 another proxy; the MCP server forgets its sessions --
	// progress 1 of 4
	// progress 2 of 4
	// progress 3 of 4
	// progress 4 of 4
	// result
}
