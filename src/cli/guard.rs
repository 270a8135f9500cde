//! `guard`: judges a plan that some other pipeline has made.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result};

use super::{
    Exit,
    args::{Guard, Source},
    printer::Printer,
    source,
};
use crate::{
    catalog::View,
    clients::Clients,
    config::Config,
    framework::Registry,
    model::{Report, Target},
    reconcilers::{TERRAFORM_RESOURCES, guard},
};

pub async fn run(
    Guard { plan, account, repo, rev, output }: Guard,
    clients: &Clients,
    config: &Config,
) -> Result<Exit> {
    let source = Source { repo, rev, since: None, output };
    let loaded = source::load(&source, None, Arc::new(Registry::new(config)))?;
    let rules = guard::Rules::named(&View::new(loaded.desired_state.catalog()), &account);
    let rules = rules.with_context(|| {
        format!("no readable file defines the account `{account}`; `trueup check` shows the others")
    })?;
    let json = read(&plan).with_context(|| format!("cannot read {}", plan.display()))?;

    let (actions, findings) = match rules {
        Ok(rules) => guard::judge(&json, &rules, &clients.rds).await,
        Err(fault) => (Vec::new(), vec![fault]),
    };
    let mut printer = Printer::new(source.output.format, 1)?;
    printer.print(Report::new(Target::new(TERRAFORM_RESOURCES, &account), loaded.commit, true, actions, findings))?;
    Ok(printer.finish(false, Vec::new(), Vec::new(), Vec::new(), None, &config.ui))
}

/// Reads at most one byte more than the limit, which is enough for the plan to be refused.
fn read(plan: &Path) -> io::Result<Vec<u8>> {
    let input: Box<dyn Read> = if plan == "-" { Box::new(io::stdin()) } else { Box::new(File::open(plan)?) };
    let mut json = Vec::new();
    input.take(guard::MAX_PLAN_BYTES + 1).read_to_end(&mut json)?;
    Ok(json)
}
