//! `findings`: what the finding codes mean.

use anyhow::{Context, Result};

use super::Exit;
use crate::{
    model::{Code, CodeDoc, Effect, Severity},
    status::text,
};

const INTRODUCTION: &str = "\
# Finding codes

Every finding has a stable code, which bots can match on. Look one up here, or in a terminal:

```console
$ trueup findings no-pools
no-pools (rejected): `machinePools` is empty.
cure: List the pools, or remove the key to leave them unmanaged.
```

The second column gives the [status](commands.md#statuses) that the finding leads to. A warning or an info changes no
status. This page is the output of `trueup findings`.
";

pub fn print(name: Option<&str>) -> Result<Exit> {
    let output = match name {
        Some(name) => explanation(name)?,
        None => page(),
    };
    text::print(&output);
    Ok(Exit::Fine)
}

fn explanation(name: &str) -> Result<String> {
    let mut all = Code::BY_TOPIC.iter().flat_map(|(_, codes)| *codes);
    let CodeDoc { code, meaning, cure } =
        all.find(|known| known.code.name == name).with_context(|| format!("there is no finding code `{name}`"))?;
    Ok(format!("{name} ({}): {meaning}\ncure: {cure}\n", class(code)))
}

fn page() -> String {
    let row = |CodeDoc { code, meaning, cure }: &CodeDoc| {
        format!("| `{}` | {} | {meaning} | {cure} |\n", code.name, class(code))
    };
    let section = |(topic, codes): &(&str, &[CodeDoc])| {
        let rows: String = codes.iter().map(row).collect();
        format!("\n## {topic}\n\n| code | status | meaning | cure |\n| --- | --- | --- | --- |\n{rows}")
    };
    INTRODUCTION.to_owned() + &Code::BY_TOPIC.iter().map(section).collect::<String>()
}

fn class(code: &Code) -> &'static str {
    match (code.effect, code.severity) {
        (Effect::Rejects, _) => "rejected",
        (Effect::Fails, _) => "failed",
        (Effect::Holds, _) => "held",
        (Effect::Waits, _) => "waiting",
        (Effect::Nothing, Severity::Info) => "info",
        (Effect::Nothing, _) => "warning",
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_has_the_codes_of_this_build() {
        assert_eq!(super::page(), include_str!("../../docs/findings.md"), "run `make schemas`");
        assert!(super::page().contains(&super::explanation("no-pools").unwrap()));
    }
}
