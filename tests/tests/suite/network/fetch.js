// Prints the body of each URL among its arguments, or "failed".
import { getArguments } from "wasi:cli/environment@0.2.0";

export const run = {
  async run() {
    for (const url of getArguments().slice(1)) {
      console.log(await fetch(url).then((response) => response.text(), () => "failed"));
    }
  },
};
