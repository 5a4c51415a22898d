package com.example.shop;

public record ShopType(Long id, String name, Integer sort) {
}
