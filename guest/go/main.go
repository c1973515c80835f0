// Prints how many lines each of the named files has.
package main

import (
	"bytes"
	"fmt"
	"os"
)

func main() {
	for _, path := range os.Args[1:] {
		text, err := os.ReadFile(path)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(3)
		}
		fmt.Println(bytes.Count(text, []byte("\n")), path)
	}
}
