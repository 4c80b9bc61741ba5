/** What is true of the whole installation, and so of every figure and time shown. */
export const books = { currency: "USD", timezone: "UTC" };
