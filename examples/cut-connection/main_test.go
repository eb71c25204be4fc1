package main

func Example() {
	main()
	// Output:
	// progress 1 of 6
	// progress 2 of 6
	// -- connection cut --
	// progress 3 of 6
	// progress 4 of 6
	// progress 5 of 6
	// progress 6 of 6
	// result: map[counted:6]
}
