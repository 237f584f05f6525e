fn main() -> std::process::ExitCode {
    bloomgate::internals::main()
}
