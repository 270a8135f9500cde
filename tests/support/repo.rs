//! A git repository that starts as a copy of an example.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// Where the example's saas file deploys from. Git is told to look in a folder instead.
pub const SERVICE_URL: &str = "https://127.0.0.1:1/acme/shop";

pub struct Repo {
    pub path: PathBuf,
    /// The folder that file names are below.
    top: &'static str,
}

impl Repo {
    /// The example's made-up hosts become `ocm_url` and a closed loopback port, so that they are never dialled.
    pub fn example(path: PathBuf, ocm_url: &str) -> Self {
        let closed = "https://127.0.0.1:1";
        Self { path, top: "data" }.copy(
            "app-interface/data",
            &[
                ("https://ocm.example.com", ocm_url),
                ("https://kube.example.com", closed),
                ("https://git.example.com", closed),
            ],
        )
    }

    pub fn service(path: PathBuf) -> Self {
        Self { path, top: "" }.copy("shop", &[])
    }

    fn copy(self, example: &str, replacements: &[(&str, &str)]) -> Self {
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(example);
        for file in
            walkdir::WalkDir::new(&example).into_iter().map(Result::unwrap).filter(|found| found.file_type().is_file())
        {
            let text = replacements
                .iter()
                .fold(fs::read_to_string(file.path()).unwrap(), |text, (old, new)| text.replace(old, new));
            self.write(file.path().strip_prefix(&example).unwrap().to_str().unwrap(), text);
        }
        self.git(&["init", "-qb", "main"]);
        self.commit();
        self
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.path.display())
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path.join(self.top).join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path.join(self.top).join(file)).unwrap()
    }

    #[track_caller]
    pub fn replace(&self, file: &str, old: &str, new: &str) -> &Self {
        let text = self.read(file);
        assert!(text.contains(old), "{file} has no {old:?}");
        self.write(file, text.replacen(old, new, 1))
    }

    /// Sets the size of the pool `worker` of the cluster `prod`, and commits.
    pub fn resize(&self, replicas: u64) -> String {
        let text = self.read("clusters/prod.yml");
        let line = text.lines().find(|line| line.starts_with("  replicas:")).unwrap();
        self.replace("clusters/prod.yml", line, &format!("  replicas: {replicas}")).commit()
    }

    /// Commits what `change` does on a new branch, and goes back to `main`.
    pub fn branch(&self, name: &str, change: impl FnOnce(&Self) -> &Self) -> String {
        self.git(&["checkout", "-qB", name, "main"]);
        let commit = change(self).commit();
        self.git(&["checkout", "-q", "main"]);
        commit
    }

    /// Moves `main` once, past all that `commits` makes, so that no poll can fetch one of them without the rest.
    pub fn at_once<T>(&self, commits: impl FnOnce(&Self) -> T) -> T {
        self.git(&["checkout", "-q", "--detach"]);
        let made = commits(self);
        self.git(&["checkout", "-qB", "main"]);
        made
    }

    pub fn commit(&self) -> String {
        self.git(&["add", "-A"]);
        self.git(&["commit", "-q", "--allow-empty", "-m", "Change"]);
        self.head()
    }

    pub fn head(&self) -> String {
        self.git(&["rev-parse", "HEAD"])
    }

    pub fn git(&self, words: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(&self.path)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env_remove("GIT_DIR")
            .env_remove("GIT_INDEX_FILE");
        let output =
            git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]).args(words).output().unwrap();
        assert!(output.status.success(), "git {words:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }
}
