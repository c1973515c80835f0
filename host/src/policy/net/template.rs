//! Text in which `${NAME}` stands for the value of a variable, and `$$` for a dollar sign.

#[derive(Debug, PartialEq, Eq)]
pub enum Part<'a> {
    Text(&'a str),
    Variable(&'a str),
}

/// An error never quotes the template, which may be a secret itself.
pub fn parts(mut template: &str) -> Result<Vec<Part<'_>>, &'static str> {
    const FORM: &str = "write a variable as ${NAME}, and a dollar sign as $$";
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let mut parts = Vec::new();
    while let Some((text, rest)) = template.split_once('$') {
        let variable = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (part, rest) = match (variable, rest.strip_prefix('$')) {
            (Some((name, rest)), _) if is_name(name) => (Part::Variable(name), rest),
            (_, Some(rest)) => (Part::Text("$"), rest),
            _ => return Err(FORM),
        };
        parts.extend([Part::Text(text), part]);
        template = rest;
    }
    parts.push(Part::Text(template));
    Ok(parts)
}
