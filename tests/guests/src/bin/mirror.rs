//! A plugin that passes each value on to the application, and its answer back.

use exports::test::values::handles;
use test::values::shapes;

wit_bindgen::generate!({ path: "wit/mirror.wit" });

struct Mirror;

export!(Mirror);

impl Guest for Mirror {
    fn pass_on(value: Everything) -> Everything {
        shapes::reflect(&value)
    }

    fn look_up(key: String) -> Result<u32, Colour> {
        shapes::look_up(&key)
    }

    fn describe(value: Everything) -> String {
        format!("{value:?}")
    }

    fn zeros(count: u32) -> Vec<u8> {
        vec![0; count as usize]
    }
}

impl handles::GuestThing for Mirror {}

impl handles::Guest for Mirror {
    type Thing = Self;

    fn make() -> handles::Thing {
        handles::Thing::new(Self)
    }
}

fn main() {}
