//! A git repository that starts as a copy of the example.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

pub struct Repo {
    pub path: PathBuf,
}

impl Repo {
    /// The example's made-up hosts become `ocm_url` and a closed loopback port, so that they are never dialled.
    pub fn example(path: PathBuf, ocm_url: &str) -> Self {
        let (repo, example) =
            (Self { path }, Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/app-interface/data"));
        for file in
            walkdir::WalkDir::new(&example).into_iter().map(Result::unwrap).filter(|found| found.file_type().is_file())
        {
            let text = fs::read_to_string(file.path()).unwrap();
            let text = text
                .replace("https://ocm.example.com", ocm_url)
                .replace("https://kube.example.com", "https://127.0.0.1:1");
            repo.write(file.path().strip_prefix(&example).unwrap().to_str().unwrap(), text);
        }
        repo.git(&["init", "-qb", "main"]);
        repo.commit();
        repo
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.path.display())
    }

    /// `file` is a path below `data/`, here and in the other methods.
    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path.join("data").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path.join("data").join(file)).unwrap()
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
