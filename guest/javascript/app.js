// Prints the lines of names.txt, sorted by the system's `sort`.

import { Loader } from "lockgate:sys/data-loader@0.1.0";
import { Command, output } from "lockgate:sys/pipes@0.1.0";

const MAX_OUTPUT_BYTES = 1 << 20;

function sortedNames() {
  const file = Loader.open("names.txt");
  const names = file.load(0n, Number(file.size()));
  const { outcome, stdout } = output([new Command("sort", [])], names, MAX_OUTPUT_BYTES, undefined);
  if (!outcome.success) throw new Error("sort failed");
  return new TextDecoder().decode(stdout).trimEnd();
}

export const run = {
  run() {
    try {
      console.log(sortedNames());
    } catch (error) {
      // A failed call throws, with Lockgate's `error` resource as its payload.
      console.error(error.payload?.message() ?? error.message);
      throw { payload: undefined };
    }
  },
};
