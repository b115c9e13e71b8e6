fn main() -> std::process::ExitCode {
    gridmoot::cli::main()
}
