use hyper::body::Incoming;
use hyper::{Request, Response};

use super::upload::Upload;
use crate::proxy::error::{Failure, FailureKind};

/// What came of sending a request on one connection.
pub enum Attempt {
    Answered(Response<Incoming>),
    /// It is safe to send this on another. The failure is for the client if that is not done.
    Retry(Box<Request<Upload>>, Failure),
    Failed(Failure),
}

pub fn failure_of(error: &hyper::Error) -> Failure {
    if error.is_user() {
        FailureKind::BadRequest.because("the request's body is malformed or was cut off")
    } else if error.is_parse() {
        FailureKind::InvalidResponse.because(format!("the origin's answer is not valid HTTP: {error}"))
    } else {
        FailureKind::ConnectionTerminated.because(format!("the origin gave no answer: {error}"))
    }
}
